// Up to 32 rows of 32 weights, owned by one block of 128 threads, eight weights to a thread.
//
// A packed matrix is its patches one after another, each in the order of these threads. Thread
// 32j + 4g + t holds columns 8t..8t+8 of row 8(g / 2) + 2j + g % 2. As the right-hand side of a
// product, that gives lane 4g + t of a tile eight neighbouring outputs (tile.cuh).
#pragma once
#include "numeric.cuh"
#include "plan.cuh"

// The twin of `Patch` in kernels/src/ops/weights/cuda.rs.
struct Patch {
    static constexpr int THREADS = 128, SHARED_BYTES = (32 * 33 + 4) * 4;

    unsigned offset, pitch, rows, packed[2];

    static DEVICE int row() { return threadIdx.x / 8 % 4 * 8 + threadIdx.x / 32 * 2 + threadIdx.x / 4 % 2; }
    static DEVICE int column() { return threadIdx.x % 4 * 8; }
    DEVICE bool live() const { return row() < rows; }
    DEVICE unsigned place() const { return offset + row() * pitch + column(); }

    // Writes the bf16 copies of a matrix's patch into a run's packed weights.
    DEVICE void pack(const Eight& weights, bf16* copies, Word len) const {
        if (packed[0] == 0xffffffffu) return;
        weights.store(copies + packed[0] + 8 * threadIdx.x);
        if (packed[1] == 0xffffffffu) return;
        float* square = (float*)shared_memory();
        UNROLL for (int c = 0; c < 8; c++) square[row() * 33 + column() + c] = weights.at[c];
        sync_block();
        Eight transposed;
        UNROLL for (int c = 0; c < 8; c++) transposed.at[c] = square[(column() + c) * 33 + row()];
        transposed.store(copies + len + packed[1] + 8 * threadIdx.x);
    }

    // The sum over the block, in a fixed order.
    static DEVICE float block_sum(float value) {
        float* partial = (float*)shared_memory() + 32 * 33;
        UNROLL for (int lanes = 1; lanes < 32; lanes *= 2) value += shuffle_xor(value, lanes);
        if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
        sync_block();
        return (partial[0] + partial[1]) + (partial[2] + partial[3]);
    }

    static DEVICE float block_sum(const float* values, int count) {
        float sum = 0.0f;
        for (int i = threadIdx.x; i < count; i += THREADS) sum += values[i];
        return block_sum(sum);
    }
};
