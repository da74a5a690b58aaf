// Moves values between a caller's tensors and their places in flat weights, or in a flat gradient.
//   tensors[t]  [runs, ends[t] - ends[t - 1]]  a null one gives zeros, or takes nothing
//   places      [ends[TENSORS - 1]]            tensor after tensor
//   flat        [runs, run_len]
// Block (b, run) owns places THREADS b..THREADS (b + 1) of that run, one to a thread.
#pragma once
#include "numeric.cuh"
#include "plan.cuh"

template <int TENSORS, bool TO_FLAT> struct MapWeights {
    static constexpr int THREADS = 256, SHARED_BYTES = 0;

    const unsigned* places;
    Word ends[TENSORS];
    float* flat;
    Word run_len;
    float* tensors[TENSORS];

    DEVICE void run() const {
        const Word index = (Word)blockIdx.x * THREADS + threadIdx.x;
        Word first = 0;
        UNROLL for (int t = 0; t < TENSORS; t++) {
            if (index >= first && index < ends[t]) {
                float* place = flat + blockIdx.y * run_len + places[index];
                const Word own = blockIdx.y * (ends[t] - first) + index - first;
                if (TO_FLAT) *place = tensors[t] ? tensors[t][own] : 0.0f;
                else if (tensors[t]) tensors[t][own] = *place;
            }
            first = ends[t];
        }
    }
};
