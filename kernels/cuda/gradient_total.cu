// Adds up the partial gradients in order, into chunk 0, and takes each patch's sum of squares.
//   squares  [runs, patches]
// Block (total, run) owns one patch of that run's gradient (patch.cuh). A patch that is known to be
// whole in chunk 0 has no block, and its squares come from gradient.cu.
#pragma once
#include "chunks.cuh"
#include "patch.cuh"

// The twins of `Term` and `Total` in kernels/src/ops/gradient/total.rs.
struct Term {
    const float* values;
    Word run_len, chunk_len;
    int space, chunk_rows, most_chunks, is_bands;
};

struct Total {
    Patch patch;
    unsigned number, terms[2], is_squared;
};

template <class Chunking> struct TotalGradients {
    static constexpr int THREADS = Patch::THREADS, SHARED_BYTES = Patch::SHARED_BYTES;

    Chunking chunks;
    const Total* totals;
    const Term* terms;
    float* squares;
    Word patch_count;

    static DEVICE int count(const Term& term, const RunPlan* plan) {
        return max(1, min((plan->rows[term.space] + term.chunk_rows - 1) / term.chunk_rows, term.most_chunks));
    }

    DEVICE void run() const {
        const RunPlan* plan = chunks.runs + blockIdx.y;
        const Total own = totals[blockIdx.x];
        if (plan->rows[SETS] == 0 || (own.is_squared && count(terms[own.terms[0]], plan) == 1)) return;
        Eight total = {};
        if (own.patch.live()) {
            for (unsigned index = own.terms[0]; index < own.terms[1]; index++) {
                const Term term = terms[index];
                const Word start = term.is_bands ? plan->first_row[term.space] / term.chunk_rows * term.chunk_len : plan->run * term.run_len;
                const float* first = term.values + start + own.patch.place();
                _Pragma("unroll 4") for (int chunk = 0; chunk < count(term, plan); chunk++) total += Eight::load(first + chunk * term.chunk_len);
            }
            total.store(chunks.of(plan->run, 0) + own.patch.place());
        }
        float sum = 0.0f;
        UNROLL for (int c = 0; c < 8; c++) sum = fmaf(total.at[c], total.at[c], sum);
        sum = Patch::block_sum(sum);
        if (threadIdx.x == 0) squares[plan->run * patch_count + own.number] = sum;
    }
};
