// Each run's gradient clip, AdamW step and bf16 copies, in one pass over its weights.
//   paces      [patches]         the factor of the rate; the decay is divided by the same
//   gradients  [runs, run_len]   the totals come first
//   squares    [runs, patches]
//   values     [runs, len]
//   packed     [runs, 2, len]    bf16
//   moments    [runs, 2, len]
//   losses     [sets]
// Block (patch, run) owns that patch of that run (patch.cuh). Every block adds up the run's norm
// itself, in the same order. The block of patch 0 also owns the run's progress.
#pragma once
#include "patch.cuh"

// The twin of `Progress` in kernels/src/ops/weights/mod.rs.
struct Progress {
    float loss_sum;
    unsigned steps, diverged;
};

struct AdamW {
    static constexpr int THREADS = Patch::THREADS, SHARED_BYTES = Patch::SHARED_BYTES;

    const RunPlan* runs;
    const Patch* patches;
    const float* paces;
    const float* gradients;
    Word run_len;
    const float* squares;
    float* values;
    bf16* packed;
    float* moments;
    Word len;
    Progress* progress;
    const float* losses;
    float forget[2];  // 1 - beta
    float epsilon, clip_epsilon;

    DEVICE void run() const {
        const RunPlan plan = runs[blockIdx.y];
        const Patch patch = patches[blockIdx.x];
        const float pace = paces[blockIdx.x];
        if (plan.rows[SETS] == 0) return;
        float* own_weights = values + plan.run * len + patch.place();
        float* own_moments = moments + 2 * plan.run * len + patch.place();
        Eight weights = {}, gradient = {}, first = {}, second = {};
        if (patch.live()) {
            weights = Eight::load(own_weights), gradient = Eight::load(gradients + plan.run * run_len + patch.place());
            first = Eight::load(own_moments), second = Eight::load(own_moments + len);
        }
        const float square = Patch::block_sum(squares + (Word)plan.run * gridDim.x, gridDim.x);
        const bool finite = square < infinity();
        if (blockIdx.x == 0) {
            sync_block();
            const float loss = Patch::block_sum(losses + plan.first_row[SETS], plan.rows[SETS]);
            if (threadIdx.x == 0) {
                Progress& own = progress[plan.run];
                own.loss_sum += loss, own.steps++, own.diverged |= !(finite && fabsf(loss) < infinity());
            }
        }
        if (!finite) return;

        const float clip = fminf(1.0f, plan.clip * fast_reciprocal(fast_sqrt(square) + clip_epsilon));
        const float shrink = 1.0f - plan.rate * plan.decay, stride = -plan.rate * pace * plan.corrections[0];
        UNROLL for (int c = 0; c < 8; c++) {
            const float slope = gradient.at[c] * clip;
            first.at[c] = fmaf(slope - first.at[c], forget[0], first.at[c]);
            second.at[c] = fmaf(slope * slope - second.at[c], forget[1], second.at[c]);
            const float spread = fast_sqrt(second.at[c] * plan.corrections[1]) + epsilon;
            weights.at[c] = fmaf(first.at[c] * fast_reciprocal(spread), stride, weights.at[c] * shrink);
        }
        if (patch.live()) weights.store(own_weights), first.store(own_moments), second.store(own_moments + len);
        patch.pack(weights, packed + 2 * plan.run * len, len);
    }
};
