// The sum of each set's rows but the first SKIPPED, and its gradient.
//   x, dx  [tokens, COLS]    f32 or bf16
//   dy     [sets, SUM_COLS]  f32; column COLS of a wider sum is the count, and the others are zeros
// Forward, a block owns the pieces that start in it (pieces.cu), and its threads take the columns
// in turn. Backward, warp w owns slabs w, w + WARPS, ... of the tile.
#pragma once
#include "pieces.cu"

template <int COLS, class X, int SKIPPED, class Sums> struct TokenSums {
    Sums pieces;
    const X* x;

    static DEVICE float widened(float value) { return value; }
    static DEVICE float widened(bf16 value) { return low_half(value); }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        pieces.each(tile, [&](const SetPlan& set, int start, int end, float* sums) {
            const int first = max(start, SKIPPED);
            KEEP_LOOP for (int col = threadIdx.x; col < Sums::COLS; col += Tile::THREADS) {
                float sum = col == COLS ? end - first : 0;
                if (col < COLS) {
                    _Pragma("unroll 16") for (int place = first; place < end; place++) sum += widened(x[(Word)(set.first_row + place) * COLS + col]);
                }
                sums[col] = sum;
            }
        });
    }
};

template <int COLS, class X, int SKIPPED, int SUM_COLS, bool ACCUMULATE> struct TokenSumsBackward {
    const float* dy;
    X* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const int* sets = tile.describe_tokens(-1, [](int set, const SetPlan&, int place) { return place < SKIPPED ? -1 : set; });
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            typename Tile::Slab gradient;
            EACH_ROW(r) {
                const int set = sets[tile.row(r)];
                gradient.row[r] = set < 0 ? Eight{} : Eight::load(dy + (Word)set * SUM_COLS + tile.column(slab));
            }
            if (ACCUMULATE) tile.template add_from<COLS>(dx, slab, gradient);
            tile.template store<COLS>(dx, slab, gradient);
        }
    }
};
