#include "tally.h"

#include "driver/allocations.h"

namespace emulator::ptx {

static thread_local std::string reported;

Tally::Tally(const Program& program, const Launch& launch)
    : program(program), blocks(size_t(launch.grid_size.x) * launch.grid_size.y * launch.grid_size.z), threads(launch.block_size.x),
      visits(threads * program.stretch_lines.size()), warp_visits(program.stretch_lines.size()) {}

bool Tally::enter(uint32_t block) {
    end_block();
    // Steps of the golden ratio spread the sample over any regular pattern of blocks.
    const size_t place = size_t(uint32_t(block * 0x9e3779b9)) * blocks >> 32;
    return is_running = !settings().sampled_blocks || place < size_t(settings().sampled_blocks);
}

void Tally::end_block() {
    if (!std::exchange(is_running, false)) return;
    blocks_run++, idle_blocks += !std::exchange(has_written, false);
    // A warp issues an instruction as often as its busiest lane needs it.
    for (size_t first = 0; first < threads; first += LANES) {
        for (size_t stretch = 0; stretch < warp_visits.size(); stretch++) {
            uint32_t most = 0;
            for (int lane = 0; lane < LANES; lane++) most = std::max(most, std::exchange(visits_of(first + lane)[stretch], 0));
            warp_visits[stretch] += most;
        }
    }
}

void Tally::record(const char* address, unsigned bytes, Use use) {
    Page& page = pages[size_t(address) / PAGE_BYTES];
    const bool writes = use == Use::write || use == Use::atomic;
    has_written |= writes;
    for (size_t byte = size_t(address) % PAGE_BYTES, end = byte + bytes; byte < end; byte++) {
        if (use != Use::write && !page.written[byte]) page.read[byte] = true;
        if (writes) page.written[byte] = true;
    }
}

void Tally::report() {
    end_block();
    std::map<size_t, std::array<size_t, 2>> bytes;
    for (const auto& [number, page] : pages) {
        auto& [read, written] = bytes[buffer_number((const void*)(number * PAGE_BYTES))];
        read += page.read.count(), written += page.written.count();
    }
    std::string buffers, stretches;
    for (const auto& [buffer, own] : bytes) buffers += text(",[%zu,%zu,%zu]", buffer, own[0], own[1]);
    for (size_t i = 0; i < warp_visits.size(); i++) stretches += text(",[%d,%zu]", program.stretch_lines[i], warp_visits[i]);
    reported += R"(,{"name":")" + program.name + R"(","code":")" + program.code_name + text(R"(","blocks":%zu,"run":%zu,"idle":%zu)", blocks, blocks_run, idle_blocks) +
                R"(,"buffers":[)" + buffers.erase(0, 1) + R"(],"stretches":[)" + stretches.erase(0, 1) + "]}";
}

void print_tallies(const void* stream) {
    if (reported.empty()) return;
    printf("{\"stream\":%zu,\"launches\":[%s]}\n", size_t(stream), std::exchange(reported, {}).c_str() + 1);
    fflush(stdout);
}

}  // namespace emulator::ptx
