// Joins the parts of each set of the folded readout, in order, into the place of its first.
// Forward, with SOFTMAX, a part counts by its denominator, and the set's statistics are written.
//   weights   [sets + tiles, HEADS, 2]  of each part (readout_forward.cu)
//   log_sums  [sets, HEADS]             null if they are not kept
//   totals    [sets, LANES]
// Grid row y is a run. A thread owns eight columns of one set's wide row (readout.cuh).
#pragma once
#include "readout.cuh"

template <int HEADS, int WIDTH, int LANES, bool SOFTMAX> struct ReadoutMerge {
    static constexpr int THREADS = 256, SHARED_BYTES = 0, WIDE = HEADS * WIDTH;
    using Cut = Parts<SOFTMAX>;

    const RunPlan* runs;
    const SetPlan* sets;
    Cut parts;
    const float2* weights[2];
    float *log_sums, *totals;

    DEVICE void run() const {
        const RunPlan run = runs[blockIdx.y];
        const Word own = (Word)blockIdx.x * THREADS + threadIdx.x;
        if (own / (WIDE / 8) >= run.rows[SETS]) return;
        const int index = run.first_row[SETS] + own / (WIDE / 8), col = own % (WIDE / 8) * 8, head = col / WIDTH;
        const SetPlan set = sets[index];
        const int second = Cut::after(set.first_row, set, run), end = set.first_row + set.rows;
        const bool is_whole = set.rows > 0 && second >= end;
        bf16* first = parts.first + (Word)index * WIDE + col;

        Eight sum = set.rows == 0 || is_whole ? Eight{} : Eight::load(first);
        const float2 weight = SOFTMAX && set.rows > 0 ? weights[0][(Word)index * HEADS + head] : make_float2(0.0f, 0.0f);
        float largest = weight.x, denominator = 1.0f, total = weight.y;
        _Pragma("unroll 4") for (int start = second; start < end; start += Cut::ROWS) {
            const Eight part = Eight::load(parts.sum(index, set, start, WIDE) + col);
            float fade = 1.0f, share = 1.0f;
            if (SOFTMAX) {
                const float2 other = weights[1][(Word)(start / TILE_ROWS) * HEADS + head];
                const float now = fmaxf(largest, other.x);
                fade = fast_exp2(largest - now), share = fast_exp2(other.x - now), largest = now;
                denominator = fmaf(denominator, fade, share), total = fmaf(total, fade, other.y * share);
            }
            UNROLL for (int c = 0; c < 8; c++) sum.at[c] = fmaf(sum.at[c], fade, part.at[c] * share);
        }
        if (SOFTMAX) {
            const float factor = fast_reciprocal(denominator);
            UNROLL for (int c = 0; c < 8; c++) sum.at[c] *= factor;
            if (col % WIDTH == 0) totals[(Word)index * LANES + head] = total * factor;
            if (col % WIDTH == 0 && log_sums) log_sums[(Word)index * HEADS + head] = largest + fast_log2(denominator);
        }
        if (!is_whole) sum.store(first);
    }
};
