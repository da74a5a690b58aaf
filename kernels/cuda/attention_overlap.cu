// overlaps[row, head] = y[row, head] . dy[row, head], which the softmax's gradient needs.
//   y, dy     [rows, HEADS HEAD]  bf16
//   overlaps  [rows, HEADS]       f32
// One thread owns one head of one row.
#pragma once
#include "tile.cuh"

template <int HEAD, int HEADS> struct Overlap {
    const bf16 *y, *dy;
    float* overlaps;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        for (int own = threadIdx.x; own < tile.plan.rows * HEADS; own += Tile::THREADS) {
            const Word head = (Word)tile.first_row * HEADS + own;
            float sum = 0.0f;
            UNROLL for (int first = 0; first < HEAD; first += 8) {
                const Eight a = Eight::load(y + head * HEAD + first), b = Eight::load(dy + head * HEAD + first);
                EACH_COLUMN(c) sum = fmaf(a.at[c], b.at[c], sum);
            }
            overlaps[head] = sum;
        }
    }
};
