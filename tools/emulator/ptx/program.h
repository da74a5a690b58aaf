// A kernel's PTX, decoded into steps.
#pragma once
#include <cfenv>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "interpreter.h"

namespace emulator::ptx {

// Every register has 64 bits. Those above its type's are arbitrary, and a predicate is bit 0.
using Bits = uint64_t;

// The registers that a thread starts with. The program's own follow.
enum Register : unsigned {
    ZERO, DISCARD, PARAMETERS, LOCAL_MEMORY, LANE,
    THREAD, BLOCK = THREAD + 3, BLOCK_SIZE = BLOCK + 3, GRID_SIZE = BLOCK_SIZE + 3,
    FIRST_OWN_REGISTER = GRID_SIZE + 3,
};

// The address of shared memory in its own space. It is not 0, so that a null pointer stays wrong.
constexpr Bits SHARED_START = 1024;

// A register plus a constant. That also covers constants, addresses, labels and `!predicate`.
struct Operand {
    unsigned index = ZERO;
    Bits offset = 0;
};

struct Type {
    enum Kind : char { none, unsigned_integer, signed_integer, real, bf16 } kind = none;
    unsigned char bits = 0;

    // The value with its sign or zeros in the upper bits.
    Bits extend(Bits value) const {
        const int unused = 64 - bits;
        return kind == signed_integer ? Bits(int64_t(value << unused) >> unused) : value << unused >> unused;
    }
};

enum class Space : char { generic, global, shared, thread };

struct Machine;
using Action = void (*)(Machine&);

struct Step {
    Action action = nullptr;
    Operand guard{ZERO, 1};
    // In the instruction's order, with vectors spread out.
    std::vector<Operand> operands;
    Type type, source_type;
    Space space = Space::generic;
    bool flush = false, saturate = false;
    // `count` is the length of the instruction's vector.
    unsigned char count = 1;
    uint16_t place = 0;
    // The number of the stretch that starts here, if one does.
    int stretch = -1;
    int rounding = FE_TONEAREST, ptx_line = 0;
};

// A line of CUDA source, and the place of the call that it was inlined at. Place 0 is no place.
struct Place {
    int file = 0, line = 0;
    uint16_t caller = 0;
};

struct Program {
    std::string name, code_name;
    Entry entry = {};
    std::vector<Step> steps;
    // The first line of each stretch: steps that no jump enters or leaves halfway.
    std::vector<int> stretch_lines;
    size_t first_step = 0, local_bytes = 0;
    unsigned registers = FIRST_OWN_REGISTER;
    std::deque<std::vector<char>> variables;
    std::vector<Place> places = {Place{}};
    std::map<int, std::string> files;

    std::string describe(uint16_t place) const;
};

// Throws at the first directive or instruction that is not known.
void read_program(const char* source, Program& program);

// An instruction's name without its types, such as "mul.wide", and what it does.
using Actions = std::map<std::string, Action>;
extern const Actions INTEGER_ACTIONS, F32_ACTIONS, F64_ACTIONS, MOVING_ACTIONS, MEMORY_ACTIONS, WARP_ACTIONS;

// Such as "u32". Its kind is `none` if it is no type.
Type type_named(const std::string& name);

// Sets the action and the modifiers of a step that has its operands. False if the instruction is unknown.
bool decode(const std::string& instruction, Step& step);

}  // namespace emulator::ptx
