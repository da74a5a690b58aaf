// A block of threads, each a fiber. The lanes of a warp run one after another up to their next
// warp-wide instruction, which the scheduler then executes once for all of them. A warp keeps
// running until it reaches a barrier, so warps drift as far apart as the kernel lets them.
#pragma once
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "fiber.h"
#include "guarded.h"
#include "kernel/runtime.h"

namespace emulator {

constexpr int LANES = 32, MAX_THREADS = 1024;
constexpr int DEFAULT_SHARED_BYTES = 48 * 1024, MAX_SHARED_BYTES = 99 * 1024;

enum class Instruction : unsigned char {
    exit, sync_block, sync_warp, shuffle, mma_k16, mma_k8,
    ldmatrix_x2, ldmatrix_x2_trans, ldmatrix_x4, ldmatrix_x4_trans,
};

// An instruction and its source line, as one word so that a warp's are quick to compare.
struct Stop {
    Stop(Instruction instruction = Instruction::exit, int line = 0) : word(unsigned(instruction) | line << 8) {}
    Instruction instruction() const { return Instruction(word & 0xff); }
    int line() const { return word >> 8; }
    std::string describe() const;
    unsigned word;
};

// What the lanes of the running warp passed to the instruction at which they wait.
struct Operands {
    Stop stop[LANES];
    void* result[LANES];
    const void* row[LANES];
    unsigned word[LANES];
    unsigned a[LANES][4];
    // [block][t][g] for lane 4g + t, so that a row of the matrix is one vector.
    unsigned b[2][4][8];
};

struct AsyncCopy {
    void* to;
    char bytes[16];
    int group;
};

struct Block;

struct Thread {
    void* fiber;
    // The next live lane; after the last one, the scheduler.
    Thread* next;
    Block* block;
    int lane;
    int committed_groups;
    Position position;
    std::vector<AsyncCopy> copies;
    char* stack_top;
};

struct Launch {
    // Gives the parameters the alignment of a kernel's widest vector.
    struct alignas(16) Unit {
        char bytes[16];
    };

    const Entry* entry;
    Dim3 grid_size, block_size;
    unsigned shared_bytes;
    std::vector<Unit> parameters;
};

// Runs one block after another, reusing its stacks.
struct Block {
    // Throws the first fault of a thread.
    void run(const Launch& launch, Dim3 index, bool reversed);

    Operands operands;
    Thread scheduler;
    const Launch* launch;
    Span shared;
    std::optional<Failure> fault;
    // Set with `fault` by the signal handler, which cannot build a message.
    int fault_signal;
    const void* fault_address;

private:
    Stop run_warp(Thread*& first);
    [[noreturn]] void throw_fault(const Thread& thread);

    GuardedPages shared_pages{MAX_SHARED_BYTES};
    std::deque<GuardedPages> stacks;
    Thread threads[MAX_THREADS];
};

// The fiber that this host thread is running, if any.
inline thread_local __attribute__((tls_model("initial-exec"))) Thread* running;

// Suspends the running lane until its warp has executed `stop`.
inline void wait_at(Stop stop) {
    Thread* self = running;
    self->block->operands.stop[self->lane] = stop;
    running = self->next;
    switch_fiber(&self->fiber, self->next->fiber);
}

// Ends the block, from one of its threads.
[[noreturn]] void abandon_block(Status status, std::string reason);

// Executes an instruction for a whole warp.
void execute(Instruction instruction, Operands& operands);

// Runs a whole grid. `turn` counts the kernel's launches, to vary the order between them.
void run_grid(const Launch& launch, unsigned turn);

}  // namespace emulator
