// Runs neighbouring row-local stages in one launch.
//   tiles  [capacity / 64]  spare tiles have no rows
// Block b owns rows b ROWS..(b + 1) ROWS of every tensor, and takes them through each stage in
// turn. Stages hand over through global memory, which at that moment is in cache.
#pragma once
#include "tile.cuh"

// Asks for the tile's rows of a tensor to be brought to the L2 cache, then runs a stage that reads them.
template <int ROW_BYTES, class Stage> struct Prefetching {
    const char* tensor;
    Stage stage;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const char* first = tensor + (Word)tile.first_row * ROW_BYTES;
        KEEP_LOOP for (int byte = 128 * threadIdx.x; byte < tile.plan.rows * ROW_BYTES; byte += 128 * Tile::THREADS) prefetch_l2(first + byte);
        stage.run(tile);
    }
};

template <class First, class... Rest> struct Stages {
    First first;
    Stages<Rest...> rest;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        first.run(tile);
        sync_block();
        rest.run(tile);
    }
};

template <class Last> struct Stages<Last> : Last {};

template <class Tile, class... Each> struct Chain {
    static constexpr int THREADS = Tile::THREADS, SHARED_BYTES = Tile::SHARED_BYTES;

    const TilePlan* tiles;
    const SetPlan* sets;
    const Point* const* points;
    const float* values;
    const bf16* packed;
    Word len;
    Stages<Each...> stages;

    DEVICE void run() const {
        const int first_row = blockIdx.x * Tile::ROWS, skipped = first_row % TILE_ROWS;
        TilePlan plan = tiles[first_row / TILE_ROWS];
        plan.run = uniform(plan.run), plan.row_in_run = uniform(plan.row_in_run) + skipped;
        plan.mask.key = uniform(plan.mask.key), plan.mask.threshold = uniform(plan.mask.threshold);
        plan.rows = min(uniform(plan.rows) - skipped, Tile::ROWS);
        if (plan.rows <= 0) return;
        const bf16* own = packed + 2 * len * plan.run;
        stages.run(Tile{plan, first_row, sets, points, values + len * plan.run, own, own + len});
    }
};
