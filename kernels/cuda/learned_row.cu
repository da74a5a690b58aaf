// Copies one vector of weights to every set, and sums the gradient over each band of 16 sets.
//   table  [COLS, PITCH]      the vector is its column FIRST
//   y, dy  [sets, COLS]       f32
//   bands  [sets / 16, COLS, PITCH]
// The block's threads take the columns in turn.
#pragma once
#include "tile.cuh"

template <int COLS, int FIRST, int PITCH> struct LearnedRow {
    Word table;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int col = threadIdx.x; col < COLS; col += Tile::THREADS) {
            const float value = tile.values[table + FIRST + col * PITCH];
            for (int row = 0; row < tile.plan.rows; row++) y[(Word)(tile.first_row + row) * COLS + col] = value;
        }
    }
};

template <int COLS, int FIRST, int PITCH> struct LearnedRowBackward {
    const float* dy;
    float* bands;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const int end = tile.first_row + tile.plan.rows;
        KEEP_LOOP for (int col = threadIdx.x; col < COLS; col += Tile::THREADS) {
            KEEP_LOOP for (int top = tile.first_row; top < end; top += 16) {
                float sum = 0.0f;
                UNROLL for (int row = 0; row < 16; row++) sum += top + row < end ? dy[(Word)(top + row) * COLS + col] : 0.0f;
                _Pragma("unroll 2") for (int own = 0; own < PITCH; own++) bands[((Word)(top / 16) * COLS + col) * PITCH + own] = own == FIRST ? sum : 0.0f;
            }
        }
    }
};
