// Makes the bf16 copies of one run's matrices.
//   values  [runs, len]     f32
//   packed  [runs, 2, len]  each matrix, then its transpose
// Block b owns patch b (patch.cuh).
#pragma once
#include "patch.cuh"

struct Pack {
    static constexpr int THREADS = Patch::THREADS, SHARED_BYTES = Patch::SHARED_BYTES;

    const Patch* patches;
    const float* values;
    bf16* packed;
    Word len, member;

    DEVICE void run() const {
        const Patch patch = patches[blockIdx.x];
        patch.pack(Eight::load(values + member * len + patch.place()), packed + 2 * member * len, len);
    }
};
