// A gathered token and its Fourier features, for the embedding and its gradient.
#pragma once
#include "numeric.cuh"
#include "plan.cuh"

constexpr float TURN = 6.283185307179586f;
constexpr unsigned BIAS_COLUMN = 0, CLS_COLUMN = 1, FIRST_CHANNEL_COLUMN = 2, NO_COLUMN = 0xffffffffu;

// The twin of `Token` in kernels/src/ops/embed/mod.rs.
struct alignas(16) Token {
    float birth, death, is_point;
    unsigned column;

    static DEVICE Token of(const Point& point, Word channels) {
        return {point.birth, point.death, 1.0f, point.channel < channels ? FIRST_CHANNEL_COLUMN + point.channel : NO_COLUMN};
    }

    // What it multiplies this column of the table by.
    DEVICE float kind(unsigned own) const { return own == BIAS_COLUMN ? is_point : own == column ? 1.0f : 0.0f; }

    // Its eight features from column `first` on, in bf16. `pairs` are their frequencies.
    template <int FREQUENCIES> DEVICE uint4 features(const Eight& pairs, int first) const {
        unsigned waves[4];
        UNROLL for (int j = 0; j < 4; j++) {
            const float phase = angle(pairs.at[2 * j], pairs.at[2 * j + 1]);
            const unsigned wave = pack_bf16(fast_cos(phase), fast_sin(phase));
            waves[j] = (FREQUENCIES % 16 == 0 || first / 2 + j < FREQUENCIES) && is_point != 0.0f ? wave : 0;
        }
        return make_uint4(waves[0], waves[1], waves[2], waves[3]);
    }

    // The phase at one frequency, in radians within half a turn of zero: the fast sine is accurate
    // only there. Adding and taking away 1.5 x 2^23 rounds off the whole turns at the rate of an add.
    DEVICE float angle(float per_birth, float per_death) const {
        const float turns = fmaf(birth, per_birth, death * per_death);
        return (turns - ((turns + 12582912.0f) - 12582912.0f)) * TURN;
    }
};
