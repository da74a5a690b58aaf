// Copies each set's first token to the set's row, and the gradient back.
//   x, dx  [tokens, COLS]  f32
//   y, dy  [sets, COLS]    f32
// A block of token rows owns the sets that start in it. Forward, its threads take the columns in
// turn. Backward, warp w owns slabs w, w + WARPS, ...
#pragma once
#include "tile.cuh"

template <int COLS> struct FirstRows {
    const float* x;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const int end = tile.first_row + tile.plan.rows;
        KEEP_LOOP for (int index = tile.plan.first_set, row = tile.first_row; row < end; index++) {
            const SetPlan set = tile.sets[index];
            if (set.first_row == row) {
                KEEP_LOOP for (int col = threadIdx.x; col < COLS; col += Tile::THREADS) y[(Word)index * COLS + col] = x[(Word)row * COLS + col];
            }
            row = max(row, set.first_row + set.rows);
        }
    }
};

template <int COLS, bool ACCUMULATE> struct FirstRowsBackward {
    const float* dy;
    float* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const int* starts = tile.describe_tokens(-1, [](int set, const SetPlan&, int place) { return place == 0 ? set : -1; });
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            EACH_ROW(r) {
                const long long set = starts[tile.row(r)], token = tile.first_row + tile.row(r);
                if (!tile.live(r) || (ACCUMULATE && set < 0)) continue;
                float* own = dx + (token * COLS + tile.column(slab));
                Eight gradient = set < 0 ? Eight{} : Eight::load(dy + (set * COLS + tile.column(slab)));
                if (ACCUMULATE) gradient += Eight::load(own);
                gradient.store(own);
            }
        }
    }
};
