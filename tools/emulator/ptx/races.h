// Finds two accesses to one place, not both reads and not both atomic, with no barrier between them.
//
// It goes by the barriers that each thread has passed, so the order in which the emulator happens to
// run the threads does not matter. Nothing orders two blocks of one launch.
#pragma once
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>

namespace emulator::ptx {

enum class Use {
    read, write, atomic,
    // ld.global.nc, which is wrong if anything in the launch writes there.
    constant_read,
    // cp.async may write at any time from its start to its wait.
    start_copy, finish_copy,
};

struct Access {
    // Blocks count from 1. An access by ANY_TIME is ordered with nothing.
    static constexpr uint32_t NOBODY = 0, ANY_TIME = UINT32_MAX;

    uint32_t block = NOBODY;
    uint16_t thread = 0, place = 0, block_barriers = 0, warp_barriers = 0;
};

// The barrier that is missing between two accesses, from the least to the greatest.
enum class Gap { none, warp_barrier, block_barrier, other_block };

struct Race {
    Access earlier;
    Use earlier_use;
    Gap gap;
};

class RaceDetector {
public:
    // Records an aligned access, and gives an earlier one that it races with.
    std::optional<Race> record(const char* address, unsigned bytes, bool shared, Use use, const Access& now);

    void forget_shared_memory() { shared_pages.clear(); }

private:
    // The smallest value that a kernel stores is a bf16.
    static constexpr size_t CELL_BYTES = 2, PAGE_CELLS = 512;

    // Stands for any number of accesses: what is ordered after these two is ordered after them all.
    struct Crowd {
        Access latest, farthest;

        void add(const Access& now);
    };

    struct Page {
        Access writes[PAGE_CELLS];
        Crowd reads[PAGE_CELLS];
        std::unique_ptr<Crowd[]> atomics;
    };

    std::unordered_map<size_t, Page> global_pages, shared_pages;
};

}  // namespace emulator::ptx
