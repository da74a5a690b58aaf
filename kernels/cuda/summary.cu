// y = dropout(sums / sqrt(points of the channel) * scale + shift).
//   sums   [sets, IN]    f32: COLS sums, PER_CHANNEL for each channel; the count of all points; each channel's
//   table  [2, COLS]     the scales, then the shifts
//   y      [sets, COLS]  f32
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh). A slab lies within one channel.
#pragma once
#include "tile.cuh"

template <int IN, int COLS, int PER_CHANNEL, bool DROPOUT> struct Summary {
    const float* sums;
    Word table, site;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            auto values = tile.template load<IN>(sums, slab);
            const Eight scale = tile.weights(table, slab), shift = tile.weights(table + COLS, slab);
            const float* counts = sums + (Word)tile.first_row * IN + (COLS + 1 + 32 * slab / PER_CHANNEL);
            EACH_ROW(r) {
                const float share = fast_rsqrt(fmaxf(tile.live(r) ? counts[tile.row(r) * IN] : 0.0f, 1.0f));
                EACH_COLUMN(c) values.row[r].at[c] = fmaf(values.row[r].at[c] * share, scale.at[c], shift.at[c]);
            }
            tile.template drop<DROPOUT>(site, slab, values);
            tile.template store<COLS>(y, slab, values);
        }
    }
};
