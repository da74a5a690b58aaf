// How a run's rows are cut for the parameters' gradients. It depends on their count alone, which
// is why a run gives the same bits in any group.
#pragma once
#include "plan.cuh"

template <int CHUNK_ROWS, int MAX_CHUNKS> struct Chunks {
    const RunPlan* runs;
    float* sums;  // [runs, chunks, chunk_len]; chunk 0 ends up with the totals
    Word run_len, chunk_len;

    static DEVICE int count(int rows) { return min((rows + CHUNK_ROWS - 1) / CHUNK_ROWS, MAX_CHUNKS); }
    static DEVICE int height(int rows) { return ((rows + count(rows) - 1) / count(rows) + 31) / 32 * 32; }
    DEVICE float* of(int run, int chunk) const { return sums + run * run_len + chunk * chunk_len; }
};
