#include "races.h"

#include "driver/block.h"

namespace emulator::ptx {

// An earlier access of the same block has passed no more barriers, so the counts may wrap round.
static inline Gap gap_between(const Access& earlier, const Access& now) {
    if (earlier.block == Access::NOBODY) return Gap::none;
    if (earlier.block != now.block) return Gap::other_block;
    if (earlier.thread == now.thread || earlier.block_barriers != now.block_barriers) return Gap::none;
    if (earlier.thread / LANES != now.thread / LANES) return Gap::block_barrier;
    return earlier.warp_barriers == now.warp_barriers ? Gap::warp_barrier : Gap::none;
}

inline void RaceDetector::Crowd::add(const Access& now) {
    if (gap_between(latest, now) > gap_between(farthest, now)) farthest = latest;
    latest = now;
}

std::optional<Race> RaceDetector::record(const char* address, unsigned bytes, bool shared, Use use, const Access& now) {
    const size_t first = size_t(address) / CELL_BYTES;
    Page& page = (shared ? shared_pages : global_pages)[first / PAGE_CELLS];
    if (use == Use::atomic && !page.atomics) page.atomics = std::make_unique<Crowd[]>(PAGE_CELLS);
    const bool reads = use == Use::read || use == Use::constant_read;
    Access any_time = now;
    any_time.block = Access::ANY_TIME;
    const Access& own = use == Use::constant_read ? any_time : now;

    std::optional<Race> race;
    auto compare = [&](const Access& earlier, Use earlier_use) {
        if (Gap gap = gap_between(earlier, own); gap != Gap::none) race = Race{earlier, earlier_use, gap};
    };
    auto compare_all = [&](const Crowd& crowd, Use earlier_use) {
        compare(crowd.latest, earlier_use);
        compare(crowd.farthest, earlier_use);
    };
    for (size_t cell = first % PAGE_CELLS, end = cell + (bytes + 1) / CELL_BYTES; cell < end; cell++) {
        if (use != Use::finish_copy) {
            compare(page.writes[cell], Use::write);
            if (!reads) compare_all(page.reads[cell], Use::read);
            if (page.atomics && use != Use::atomic) compare_all(page.atomics[cell], Use::atomic);
        }
        if (reads) page.reads[cell].add(own);
        else if (use == Use::atomic) page.atomics[cell].add(own);
        else page.writes[cell] = use == Use::start_copy ? any_time : own;
    }
    if (race && race->earlier.block == Access::ANY_TIME) {
        race->earlier_use = race->earlier_use == Use::read ? Use::constant_read : Use::start_copy;
    }
    return race;
}

}  // namespace emulator::ptx
