// Runs neighbouring row-local stages in one launch.
//   tiles  [capacity / 64]  spare tiles have no rows
// Block (t, i) owns rows i ROWS..(i + 1) ROWS of tile t of every tensor, and takes them through each
// stage in turn. Stages hand over through global memory, which at that moment is in cache.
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

// Bit i of `chosen` says whether stage i runs.
template <class First, class... Rest> struct Stages {
    First first;
    Stages<Rest...> rest;

    template <class Tile> DEVICE void run(const Tile& tile, unsigned chosen) const {
        if (chosen & 1) first.run(tile.afresh()), sync_block();
        rest.run(tile, chosen >> 1);
    }
};

template <class Last> struct Stages<Last> {
    Last last;

    template <class Tile> DEVICE void run(const Tile& tile, unsigned chosen) const {
        if (chosen & 1) last.run(tile.afresh());
    }
};

template <class Tile, class... Each> struct Chain {
    static constexpr int THREADS = Tile::THREADS, SHARED_BYTES = Tile::SHARED_BYTES;

    const TilePlan* tiles;
    const SetPlan* sets;
    const Point* const* points;
    const float* values;
    const bf16* packed;
    Word len;
    Stages<Each...> stages;

    // The tile that starts `skipped` rows into that of `plan`.
    DEVICE Tile tile_of(TilePlan plan, int first_row, int skipped) const {
        plan.run = uniform(plan.run), plan.row_in_run = uniform(plan.row_in_run) + skipped;
        plan.mask.key = uniform(plan.mask.key), plan.mask.threshold = uniform(plan.mask.threshold);
        plan.rows = min(uniform(plan.rows) - skipped, Tile::ROWS);
        const bf16* own = packed + 2 * len * plan.run;
        return Tile{plan, first_row + skipped, sets, points, values + len * plan.run, own, own + len};
    }

    DEVICE void run() const {
        const Tile tile = tile_of(tiles[blockIdx.x], blockIdx.x * TILE_ROWS, blockIdx.y * Tile::ROWS);
        if (tile.plan.rows > 0) stages.run(tile, ~0u);
    }
};

// A chain in which attention is a stage, on tiles that are cut between sets.
//   tiles  [count]  those of long sets, then those of short sets, then spare ones
// Block b takes tiles b, b + blocks, ... The first launch takes short sets through all stages. Long
// sets leave it before each attention, which has its own launches for them, and come back after it.
template <class Chain> struct SetChain {
    static constexpr int THREADS = Chain::THREADS, SHARED_BYTES = Chain::SHARED_BYTES;

    const SetTile* tiles;
    Word count, long_stages, short_stages;
    Chain chain;

    DEVICE void run() const {
        KEEP_LOOP for (int index = blockIdx.x; index < count; index += gridDim.x) {
            const SetTile* own = tiles + index;
            auto tile = chain.tile_of(own->plan, uniform(own->first_row), 0);
            tile.whole_sets = own;
            const unsigned chosen = uniform(own->spans) > 0 ? short_stages : long_stages;
            if (tile.plan.rows <= 0 || (chosen | short_stages) == 0) return;
            if (chosen == 0) continue;
            chain.stages.run(tile, chosen);
            sync_block();
        }
    }
};
