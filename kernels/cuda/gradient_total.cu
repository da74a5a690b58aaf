// Adds up the partial gradients in order, into chunk 0, and takes each patch's sum of squares.
//   term_ranges  [patches]        the terms of each patch: one for each use of its parameter
//   squares      [runs, patches]
// Block (patch, run) owns that patch of that run's gradient (patch.cuh).
#pragma once
#include "chunks.cuh"
#include "patch.cuh"

struct Term {
    unsigned shift, space;
};

template <class Chunking> struct TotalGradients {
    static constexpr int THREADS = Patch::THREADS, SHARED_BYTES = Patch::SHARED_BYTES;

    Chunking chunks;
    const Patch* patches;
    const uint2* term_ranges;
    const Term* terms;
    float* squares;

    DEVICE void run() const {
        const RunPlan* plan = chunks.runs + blockIdx.y;
        const Patch patch = patches[blockIdx.x];
        const uint2 range = term_ranges[blockIdx.x];
        if (plan->rows[SETS] == 0) return;
        Eight total = {};
        if (patch.live()) {
            float* first = chunks.of(plan->run, 0) + patch.place();
            int added = 0;
            for (unsigned index = range.x; index < range.y; index++) {
                const Term term = terms[index];
                const int count = max(1, Chunking::count(plan->rows[term.space]));
                _Pragma("unroll 4") for (int chunk = 0; chunk < count; chunk++) total += Eight::load(first + chunk * chunks.chunk_len + term.shift);
                added += count;
            }
            if (added > 1) total.store(first);
        }
        float sum = 0.0f;
        UNROLL for (int c = 0; c < 8; c++) sum = fmaf(total.at[c], total.at[c], sum);
        sum = Patch::block_sum(sum);
        if (threadIdx.x == 0) squares[(Word)plan->run * gridDim.x + blockIdx.x] = sum;
    }
};
