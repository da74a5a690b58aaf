// Copies some of the values that travel with each set out of the plan.
//   values  [sets, stride]
//   y       [sets, cols]    `count` values from `first` on, then zeros
// The block's threads take the values of its live rows in turn.
#pragma once
#include "tile.cuh"

struct SetValues {
    const float* values;
    float* y;
    Word stride, first, count, cols;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const int width = cols;
        for (int place = threadIdx.x; place < tile.plan.rows * width; place += Tile::THREADS) {
            const Word row = tile.first_row + place / width, col = place % width;
            y[row * cols + col] = col < count ? values[row * stride + first + col] : 0.0f;
        }
    }
};
