#include "block.h"

#include <signal.h>

#include <mutex>
#include <utility>

#include "allocations.h"
#include "settings.h"

namespace emulator {

constexpr size_t STACK_BYTES = 256 * 1024;

std::string Stop::describe() const {
    static const char* const names[] = {"", "sync_block", "sync_warp", "shuffle_xor", "mma_k16", "mma_k8",
                                        "ldmatrix_x2", "ldmatrix_x2_trans", "ldmatrix_x4", "ldmatrix_x4_trans"};
    if (instruction() == Instruction::exit) return "has returned";
    return text("waits at %s on line %d", names[int(instruction())], line());
}

const Position* position() { return &running->position; }

// `running` keeps naming the thread, which tells the scheduler that it has not come round.
[[noreturn]] static void leave_block() {
    switch_fiber(&running->fiber, running->block->scheduler.fiber);
    __builtin_unreachable();
}

void abandon_block(Status status, std::string reason) {
    running->block->fault = Failure{status, std::move(reason)};
    leave_block();
}

static struct sigaction outer_handlers[NSIG];

static void on_signal(int number, siginfo_t* info, void*) {
    if (!running || running == &running->block->scheduler) {
        // Not a kernel's doing. The instruction repeats, and faults into the program's own handler.
        sigaction(number, &outer_handlers[number], nullptr);
        return;
    }
    running->block->fault_signal = number;
    running->block->fault_address = info->si_addr;
    leave_block();
}

static void catch_signals() {
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    // The handler does not return, so the signal must not stay blocked.
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    for (int number : {SIGSEGV, SIGBUS, SIGFPE}) sigaction(number, &action, &outer_handlers[number]);
}

// What -fsanitize=alignment passes to its handler.
struct AccessSite {
    const char* file;
    unsigned line, column;
    const void* type;
    unsigned char log_alignment;
};

extern "C" __attribute__((visibility("default"))) void __ubsan_handle_type_mismatch_v1_abort(void* data, void* address) {
    const AccessSite& site = *(const AccessSite*)data;
    abandon_block(MISALIGNED_ADDRESS, text("%s, line %u: misaligned access: %p is not a multiple of %d", site.file,
                                           site.line, address, 1 << site.log_alignment));
}

void Block::throw_fault(const Thread& thread) {
    if (!fault && fault_signal == SIGFPE) fault = Failure{LAUNCH_FAILED, "integer division by zero"};
    if (!fault) {
        bool in_shared = shared_pages.near(fault_address);
        fault = Failure{ILLEGAL_ADDRESS, "access to " + (in_shared ? shared.describe(fault_address, "shared memory")
                                                                   : describe_address(fault_address))};
    }
    throw Failure{fault->status, text("thread %u: ", thread.position.thread.x) + fault->reason};
}

static void thread_main() {
    const Launch& launch = *running->block->launch;
    launch.entry->run(launch.parameters.data());
    wait_at(Instruction::exit);
}

// Only barriers tolerate lanes that have returned, and only shuffles and warp barriers can meet
// from different lines. Returns where the live lanes wait, and unlinks the others.
static Stop reconcile(Thread*& first, Block& block, int warp) {
    const Stop* stops = block.operands.stop;
    for (Thread** link = &first; *link != &block.scheduler;) {
        if (stops[(*link)->lane].instruction() == Instruction::exit) *link = (*link)->next;
        else link = &(*link)->next;
    }
    Stop stop = stops[first->lane];
    Instruction instruction = stop.instruction();
    bool barrier = instruction == Instruction::sync_block || instruction == Instruction::sync_warp;
    bool any_line = instruction == Instruction::shuffle || instruction == Instruction::sync_warp;
    for (int lane = 0; lane < LANES; lane++) {
        Stop other = stops[lane];
        if (other.word == stop.word || (any_line && other.instruction() == instruction)) continue;
        if (barrier && other.instruction() == Instruction::exit) continue;
        throw Failure{ILLEGAL_INSTRUCTION, text("warp %d diverged: lane %d %s, but lane %d %s", warp, first->lane,
                                                stop.describe().c_str(), lane, other.describe().c_str())};
    }
    return stop;
}

// Runs the warp whose first live lane is `first` to its next block barrier, or to its end.
Stop Block::run_warp(Thread*& first) {
    std::fill_n(operands.stop, LANES, Stop());
    for (;;) {
        running = first;
        switch_fiber(&scheduler.fiber, first->fiber);
        Thread* last = std::exchange(running, nullptr);
        if (last != &scheduler) throw_fault(*last);

        Stop stop = operands.stop[0];
        unsigned differences = 0;
        for (Stop other : operands.stop) differences |= other.word ^ stop.word;
        if (differences) stop = reconcile(first, *this, (first - threads) / LANES);
        if (stop.instruction() == Instruction::exit || stop.instruction() == Instruction::sync_block) return stop;
        execute(stop.instruction(), operands);
    }
}

void Block::run(const Launch& launch, Dim3 index, bool reversed) {
    this->launch = &launch;
    scheduler.block = this;
    fault.reset();
    shared = Span(shared_pages.end(), launch.shared_bytes);
    shared.poison();

    const int count = launch.block_size.x, warps = count / LANES;
    for (int i = stacks.size(); i < count; i++) {
        // Staggered, or the tops of all stacks would compete for the same cache sets.
        threads[i].stack_top = stacks.emplace_back(STACK_BYTES).end() - i % LANES * 1152;
    }
    Thread* first[MAX_THREADS / LANES];
    std::fill_n(first, warps, &scheduler);
    for (int step = 0; step < count; step++) {
        unsigned i = reversed ? step : count - 1 - step;
        Thread& thread = threads[i];
        thread.fiber = new_fiber(thread.stack_top, thread_main);
        thread.next = std::exchange(first[i / LANES], &thread);
        thread.block = this;
        thread.lane = i % LANES;
        thread.committed_groups = 0;
        thread.copies.clear();
        thread.position = {{i, 0, 0}, index, launch.block_size, launch.grid_size, shared.start};
    }

    for (int live = warps; live > 0;) {
        Stop barrier;
        for (int step = 0; step < warps; step++) {
            int warp = reversed ? warps - 1 - step : step;
            if (!first[warp]) continue;
            Stop stop = run_warp(first[warp]);
            if (stop.instruction() == Instruction::exit) {
                first[warp] = nullptr;
                live--;
            } else if (barrier.instruction() == Instruction::exit) {
                barrier = stop;
            } else if (barrier.word != stop.word) {
                throw Failure{LAUNCH_FAILED, text("deadlock: warp %d %s, but another %s", warp, stop.describe().c_str(),
                                                  barrier.describe().c_str())};
            }
        }
    }
    if (const char* byte = shared.damage()) throw Failure{ILLEGAL_ADDRESS, "write to " + shared.describe(byte, "shared memory")};
}

void run_grid(const Launch& launch, unsigned turn) {
    static std::once_flag once;
    std::call_once(once, catch_signals);
    // Mapping the stacks takes longer than most launches, so they pass from host thread to host thread.
    static std::mutex mutex;
    static auto& idle = *new std::vector<Block*>;
    auto give_back = [](Block* block) {
        std::lock_guard lock(mutex);
        idle.push_back(block);
    };
    std::unique_lock lock(mutex);
    if (idle.empty()) idle.push_back(new Block);
    std::unique_ptr<Block, decltype(give_back)> block(idle.back(), give_back);
    idle.pop_back();
    lock.unlock();

    auto reversed = [](size_t parity) {
        return settings().order == Order::alternate ? parity % 2 == 1 : settings().order == Order::reverse;
    };
    const auto [x, y, z] = launch.grid_size;
    const size_t blocks = size_t(x) * y * z;
    for (size_t step = 0; step < blocks; step++) {
        size_t i = reversed(turn) ? blocks - 1 - step : step;
        Dim3 index = {unsigned(i % x), unsigned(i / x % y), unsigned(i / x / y)};
        try {
            block->run(launch, index, reversed(turn + i));
        } catch (Failure& failure) {
            failure.reason.insert(0, text("block (%u, %u, %u): ", index.x, index.y, index.z));
            throw;
        }
    }
}

}  // namespace emulator
