// One thread's state, as the actions see it.
#pragma once
#include <cmath>
#include <limits>

#include "program.h"
#include "races.h"
#include "tally.h"

namespace emulator::ptx {

struct PendingCopy {
    char* to;
    int group;
};

struct Machine {
    std::vector<Bits> registers;
    std::vector<char> local_memory;
    std::vector<PendingCopy> copies;
    const Program* program;
    // One of the two is null.
    RaceDetector* races;
    Tally* tally;
    // `next` is null once the thread has ended.
    const Step *step, *next;
    // Who this thread is, and the barriers that it has passed.
    Access now;

    Bits value(Operand operand) const { return registers[operand.index] + operand.offset; }

    // Operand i of the step: as it is, as a number of the source type, and so on.
    Bits bits(int i) const { return value(step->operands[i]); }
    __int128 integer(int i) const {
        const Bits extended = step->source_type.extend(bits(i));
        return step->source_type.kind == Type::signed_integer ? __int128(int64_t(extended)) : extended;
    }
    unsigned word(int i) const { return bits(i); }
    bool predicate(int i) const { return bits(i) & 1; }
    template <class Real> Real real(int i) const { return flushed(from_bits<Real>(bits(i))); }

    void set(int i, Bits value) { registers[step->operands[i].index] = value; }
    template <class Real> void set_real(Real value) {
        if (step->saturate) value = value > 1 ? 1 : value > 0 ? value : 0;
        set(0, to_bits(flushed(value)));
    }

    template <class Real> static Real from_bits(Bits bits) {
        Real value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    template <class Real> static Bits to_bits(Real value) {
        Bits bits = 0;
        memcpy(&bits, &value, sizeof value);
        return bits;
    }
    template <class Real> Real flushed(Real x) const {
        return step->flush && std::fabs(x) < std::numeric_limits<Real>::min() ? std::copysign(Real(0), x) : x;
    }

    // The host's address for operand i, after checking that this thread may use `bytes` there in that way.
    char* reach(int i, Space space, unsigned bytes, Use use);

    // Ends the block, naming the step's place in the source.
    [[noreturn]] void fail(Status status, const std::string& reason) const;
};

// An action whose result is this expression of the machine `m`.
#define GIVES(...) [](Machine& m) { m.set(0, __VA_ARGS__); }
#define GIVES_REAL(...) [](Machine& m) { m.set_real<Real>(__VA_ARGS__); }

}  // namespace emulator::ptx
