// y = factor kept + (1 - factor) rest, with a dropout factor for each value or for each set.
//   kept, rest, y  [rows, COLS]  a null operand is zeros; with ACCUMULATE the sum is added to y
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh).
#pragma once
#include "tile.cuh"

template <int COLS, class T, bool WHOLE_SETS, bool TOKENS, bool ACCUMULATE> struct Blend {
    Word site, threshold, scale_bits;
    const T *kept, *rest;
    T* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const Mask mask = Mask{tile.plan.mask.key, (unsigned)threshold, __uint_as_float(scale_bits)}.branch(site);
        const int* places = nullptr;
        if (WHOLE_SETS && TOKENS) places = tile.describe_tokens(0, [](int, const SetPlan&, int place) { return place; });
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            EACH_ROW(r) {
                if (!tile.live(r)) continue;
                const unsigned own = mask.row(tile.plan.row_in_run + tile.row(r) - (WHOLE_SETS && TOKENS ? places[tile.row(r)] : 0));
                const auto load = [&](const T* tensor) { return tensor ? Eight::load(tile.template place<COLS>(tensor, slab, r)) : Eight{}; };
                const Eight a = load(kept), b = load(rest);
                Eight sum = ACCUMULATE ? load(y) : Eight{};
                EACH_COLUMN(c) {
                    const float factor = mask.keeps(own, mask.col(WHOLE_SETS ? 0 : tile.column(slab) + c)) ? mask.scale : 0.0f;
                    sum.at[c] = fmaf(b.at[c], 1.0f - factor, fmaf(a.at[c], factor, sum.at[c]));
                }
                sum.store(tile.template place<COLS>(y, slab, r));
            }
        }
    }
};
