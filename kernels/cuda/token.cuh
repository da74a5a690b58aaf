// A gathered token and its Fourier features, for the embedding and its gradient.
#pragma once
#include "numeric.cuh"

constexpr float TURN = 6.283185307179586f;
constexpr unsigned BIAS_COLUMN = 0, CLS_COLUMN = 1, FIRST_CHANNEL_COLUMN = 2, NO_COLUMN = 0xffffffffu;

// The twin of `Token` in kernels/src/ops/embed/mod.rs.
struct alignas(16) Token {
    float birth, death, is_point;
    unsigned column;

    // The phase at one frequency, in radians within half a turn of zero: the fast sine is accurate
    // only there. Adding and taking away 1.5 x 2^23 rounds off the whole turns at the rate of an add.
    DEVICE float angle(float per_birth, float per_death) const {
        const float turns = fmaf(birth, per_birth, death * per_death);
        return (turns - ((turns + 12582912.0f) - 12582912.0f)) * TURN;
    }
};
