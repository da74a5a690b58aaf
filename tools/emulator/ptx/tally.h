// Counts what a launch does, for tools/count.py: its bytes in global memory, its idle blocks, and how
// often its warps run each stretch of PTX. PPE_EMULATOR_COUNTS turns it on, in place of the race detector.
#pragma once
#include <bitset>
#include <unordered_map>

#include "program.h"
#include "races.h"

namespace emulator::ptx {

class Tally {
public:
    Tally(const Program& program, const Launch& launch);

    // Ends the last block and starts this one. False if it is not in the sample.
    bool enter(uint32_t block);
    // How often that thread of the running block has entered each stretch.
    uint32_t* visits_of(unsigned thread) { return &visits[thread * program.stretch_lines.size()]; }
    void record(const char* address, unsigned bytes, Use use);
    // Adds the launch to the report of the work that this host thread is running.
    void report();

private:
    static constexpr size_t PAGE_BYTES = 4096;

    struct Page {
        // A byte that the launch wrote before it read it counts as written alone.
        std::bitset<PAGE_BYTES> read, written;
    };

    void end_block();

    const Program& program;
    const size_t blocks, threads;
    std::vector<uint32_t> visits;
    std::vector<size_t> warp_visits;
    std::unordered_map<size_t, Page> pages;
    size_t blocks_run = 0, idle_blocks = 0;
    bool is_running = false, has_written = false;
};

// Prints the launches that this host thread has reported since the last call, as one line of JSON.
void print_tallies(const void* stream);

}  // namespace emulator::ptx
