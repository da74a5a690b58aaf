// The gradient of learned frequencies, summed over each band of 16 tokens.
//   frequencies  [FREQUENCIES, 2]
//   d_features   [tokens or sets, COLS]  with APART, each channel has FEATURES columns of its own
//   bands        [tokens / 16, FEATURES]
// The block's threads take the frequencies in turn, and each goes through a band's rows in order.
#pragma once
#include "tile.cuh"
#include "token.cuh"

template <int FREQUENCIES, int COLS, class D, bool BY_SET, bool APART> struct FrequencyGradient {
    static constexpr int FEATURES = (2 * FREQUENCIES + 31) / 32 * 32;

    // A point, and where the gradient of its features lies; null for a row without one.
    struct alignas(16) Term {
        float birth, death;
        const D* gradient;
    };

    Word frequencies, channels;
    const D* d_features;
    float2* bands;

    static DEVICE float2 pair(const float* from) { return *(const float2*)from; }
    static DEVICE float2 pair(const bf16* from) { return make_float2(low_half(from[0]), low_half(from[1])); }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const Term* terms = tile.describe_tokens(Term{}, [&](int index, const SetPlan& set, int place) {
            if (place == 0) return Term{};
            const Point point = (*tile.points)[(Word)set.first_point + place - 1];
            if (APART && point.channel >= channels) return Term{};
            const Word row = BY_SET ? index : set.first_row + place;
            return Term{point.birth, point.death, d_features + row * COLS + (APART ? point.channel * FEATURES : 0)};
        });
        KEEP_LOOP for (int j = threadIdx.x; j < FEATURES / 2; j += Tile::THREADS) {
            const float2 frequency = ((const float2*)(tile.values + frequencies))[j];
            KEEP_LOOP for (int top = 0; top < tile.plan.rows; top += 16) {
                float by_birth = 0.0f, by_death = 0.0f;
                _Pragma("unroll 4") for (int row = top; row < top + 16; row++) {
                    const Term term = terms[row];
                    if (!term.gradient || j >= FREQUENCIES) continue;
                    const float2 gradient = pair(term.gradient + 2 * j);
                    const float angle = Token{term.birth, term.death}.angle(frequency.x, frequency.y);
                    const float slope = fmaf(fast_cos(angle), gradient.y, -fast_sin(angle) * gradient.x);
                    by_birth = fmaf(slope, term.birth, by_birth), by_death = fmaf(slope, term.death, by_death);
                }
                bands[(Word)((tile.first_row + top) / 16) * (FEATURES / 2) + j] = make_float2(TURN * by_birth, TURN * by_death);
            }
        }
    }
};
