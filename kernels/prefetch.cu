// Asks for a tile's rows of one tensor to be brought to the L2 cache, for a later load.
//   tensor  [rows, ROW_BYTES]
// Thread i owns lines i, i + THREADS, ... of 128 bytes.
#pragma once
#include "tile.cuh"

template <int ROW_BYTES> struct Prefetch {
    const char* tensor;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const char* first = tensor + (Word)tile.first_row * ROW_BYTES;
        for (int byte = 128 * threadIdx.x; byte < tile.plan.rows * ROW_BYTES; byte += 128 * Tile::THREADS) prefetch_l2(first + byte);
    }
};
