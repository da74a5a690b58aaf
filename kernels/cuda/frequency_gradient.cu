// The gradient of learned frequencies, summed over each band of 16 tokens.
//   frequencies  [FREQUENCIES, 2]
//   d_features   [tokens or sets, COLS]  with APART, each channel has FEATURES columns of its own
//   points       [tokens, 2]             null for the batch's own
//   bands        [tokens / 16, FEATURES]
// The block's threads take the frequencies in turn, and each goes through a band's rows in order.
#pragma once
#include "tile.cuh"
#include "token.cuh"

// The gradient of a point's phase at one frequency, per radian, from that of its cosine and its sine.
DEVICE float phase_slope(float birth, float death, float2 frequency, float2 gradient) {
    const float angle = Token{birth, death}.angle(frequency.x, frequency.y);
    return fmaf(fast_cos(angle), gradient.y, -fast_sin(angle) * gradient.x);
}

template <int FREQUENCIES, int COLS, class D, bool BY_SET, bool APART> struct FrequencyGradient {
    static constexpr int FEATURES = (2 * FREQUENCIES + 31) / 32 * 32;

    // A point, and where the gradient of its features lies; null for a row without one.
    struct alignas(16) Term {
        float birth, death;
        const D* gradient;
    };

    Word frequencies, channels;
    const D* d_features;
    const float2* points;
    float2* bands;

    static DEVICE float2 pair(const float* from) { return *(const float2*)from; }
    static DEVICE float2 pair(const bf16* from) { return make_float2(low_half(from[0]), low_half(from[1])); }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const Term* terms = tile.describe_tokens(Term{}, [&](int index, const SetPlan& set, int place) {
            const Word row = BY_SET ? index : set.first_row + place;
            if (points) return Term{points[row].x, points[row].y, d_features + row * COLS};
            if (place == 0) return Term{};
            const Point point = (*tile.points)[(Word)set.first_point + place - 1];
            if (APART && point.channel >= channels) return Term{};
            return Term{point.birth, point.death, d_features + row * COLS + (APART ? point.channel * FEATURES : 0)};
        });
        KEEP_LOOP for (int j = threadIdx.x; j < FEATURES / 2; j += Tile::THREADS) {
            const float2 frequency = ((const float2*)(tile.values + frequencies))[j];
            KEEP_LOOP for (int top = 0; top < tile.plan.rows; top += 16) {
                float by_birth = 0.0f, by_death = 0.0f;
                _Pragma("unroll 4") for (int row = top; row < top + 16; row++) {
                    const Term term = terms[row];
                    if (!term.gradient || j >= FREQUENCIES) continue;
                    const float slope = phase_slope(term.birth, term.death, frequency, pair(term.gradient + 2 * j));
                    by_birth = fmaf(slope, term.birth, by_birth), by_death = fmaf(slope, term.death, by_death);
                }
                bands[(Word)((tile.first_row + top) / 16) * (FEATURES / 2) + j] = make_float2(TURN * by_birth, TURN * by_death);
            }
        }
    }
};

// The gradient of points that are a tensor.
//   d_features        [tokens, FEATURES]  bf16
//   points, d_points  [tokens, 2]
// The warps take groups of eight rows in turn. Four lanes share a row, each with four frequencies of every sixteen.
template <int FREQUENCIES, bool ACCUMULATE> struct PointGradient {
    static constexpr int FEATURES = (2 * FREQUENCIES + 31) / 32 * 32;

    Word frequencies;
    const bf16* d_features;
    const float2* points;
    float2* d_points;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int group = tile.warp(); group < 2 * Tile::BANDS; group += Tile::WARPS) {
            const Word row = tile.first_row + tile.row(group);
            float by_birth = 0.0f, by_death = 0.0f;
            if (tile.live(group)) {
                const float2 point = points[row];
                // The gap after the last frequency holds zeros, which add nothing.
                for (int slab = 0; slab < FEATURES / 32; slab++) {
                    const Eight pairs = tile.weights(frequencies, slab), gradient = Eight::load(d_features + row * FEATURES + tile.column(slab));
                    UNROLL for (int c = 0; c < 8; c += 2) {
                        const float2 frequency = make_float2(pairs.at[c], pairs.at[c + 1]);
                        const float slope = phase_slope(point.x, point.y, frequency, make_float2(gradient.at[c], gradient.at[c + 1]));
                        by_birth = fmaf(slope, frequency.x, by_birth), by_death = fmaf(slope, frequency.y, by_death);
                    }
                }
            }
            by_birth = TURN * quad_sum(by_birth), by_death = TURN * quad_sum(by_death);
            if (tile.live(group) && tile.lane() % 4 == 0) {
                const float2 held = ACCUMULATE ? d_points[row] : make_float2(0.0f, 0.0f);
                d_points[row] = make_float2(held.x + by_birth, held.y + by_death);
            }
        }
    }
};
