// y = dropout(sums / sqrt(points of the channel) * scale + shift).
//   sums   [sets, IN]    f32: COLS sums, PER_CHANNEL for each channel; the count of all points; each channel's
//   table  [2, COLS]     the scales, then the shifts
//   y      [sets, COLS]  f32 or bf16
// One warp owns a set, and its lanes take eight columns each in turn. fourier_sums.cu finishes the
// sets of up to DONE_ROWS rows as it sums them; as a stage of a chain (tile.cuh) this takes the others.
#pragma once
#include "tile.cuh"

template <int IN, int COLS, int PER_CHANNEL, bool DROPOUT, class Y, int DONE_ROWS_> struct Summary {
    static constexpr int DONE_ROWS = DONE_ROWS_;

    const float* all_sums;
    Word table, site;
    Y* y;

    // Of row `index` of the sets, which is `place` in its run.
    DEVICE void finish(const float* sums, const float* weights, const Mask& of_run, int index, int place) const {
        const Mask mask = of_run.branch(site);
        const unsigned row = mask.row(place);
        _Pragma("unroll 2") for (int col = threadIdx.x % 32 * 8; col < COLS; col += 256) {
            const Eight scale = Eight::constant(weights + table + col), shift = Eight::constant(weights + table + COLS + col);
            const float share = fast_rsqrt(fmaxf(sums[COLS + 1 + col / PER_CHANNEL], 1.0f));
            Eight values = Eight::load(sums + col);
            EACH_COLUMN(c) {
                values.at[c] = fmaf(values.at[c] * share, scale.at[c], shift.at[c]);
                if (DROPOUT) values.at[c] *= mask.keeps(row, mask.col(col + c)) ? mask.scale : 0.0f;
            }
            values.store(y + (Word)index * COLS + col);
        }
    }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int row = tile.warp(); row < tile.plan.rows; row += Tile::WARPS) {
            const int index = tile.first_row + row;
            if (tile.sets[index].rows > DONE_ROWS) finish(all_sums + (Word)index * IN, tile.values, tile.plan.mask, index, tile.plan.row_in_run + row);
        }
    }
};
