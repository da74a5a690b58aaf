// y = dropout(softmax(scale q k^T + ln weights)) v, by an online softmax.
//   y  [queries, INNER]  bf16; zeros for a masked query, or one without a live key
// Warps own queries and the keys stream past; attention.cuh has the other shapes and the teams.
#pragma once
#include "attention.cuh"

template <class Shape> struct AttentionForward {
    static constexpr int THREADS = Shape::THREADS, SHARED_BYTES = Shape::SHARED_BYTES;
    static constexpr int HEAD = Shape::HEAD, BANDS = Shape::BANDS;

    Shape shape;
    bf16* y;

    template <bool, class Team> DEVICE void work(const Team& team) const {
        constexpr int GROUPS = Team::STEP / 16;
        const Side queries = shape.queries_of(team.span), keys = shape.keys_of(team.span);
        const Mask mask = shape.mask_of(team.span, team.head);
        const float to_log2 = shape.scale * LOG2_E, from_log2 = fast_reciprocal(to_log2);
        const Fragments<HEAD, BANDS> q(Shape::rows(shape.queries, Shape::QUERY_PITCH, queries, 0, team.head), queries, team.first);
        const int first_row = team.first + threadIdx.x % 32 / 4;

        Sums<HEAD, BANDS> sums;
        float largest[2 * BANDS], total[2 * BANDS];
        unsigned factors[2 * BANDS];
        // A finite start keeps "minus infinity minus itself" out of a step without a live key.
        UNROLL for (int r = 0; r < 2 * BANDS; r++) largest[r] = -1e30f, total[r] = 0.0f, factors[r] = mask.row(first_row + 8 * r);

        // The forward pass adds the weights to the raw scores, before it takes their largest.
        const auto describe = [&](int key) { return Column{keys.log_weight(key) * from_log2, Shape::DROPOUT ? mask.col(key) : 0, 0.0f}; };
        const auto absorb = [&](typename Team::Rowset buffer, int left) {
            if (team.first >= queries.count) return;
            float scores[GROUPS][BANDS][2][4] = {}, shift[2 * BANDS];
            UNROLL for (int group = 0; group < GROUPS; group++) buffer.score(scores[group], q, 0, 16 * group);
            if (Shape::WEIGHTED || left < Team::STEP) {
                UNROLL for (int j = 0; j < 2 * GROUPS; j++) {
                    const uint4 pair = buffer.pair(8 * j);
                    UNROLL for (int i = 0; i < 4 * BANDS; i++) scores[j / 2][i / 4][j % 2][i % 4] += __uint_as_float(i % 2 ? pair.y : pair.x);
                }
            }
            UNROLL for (int r = 0; r < 2 * BANDS; r++) {
                float now = largest[r];
                UNROLL for (int i = 0; i < 4 * GROUPS; i++) now = fmaxf(now, scores[i / 4][r / 2][i / 2 % 2][r % 2 * 2 + i % 2]);
                now = quad_max(now);
                const float fade = fast_exp2((largest[r] - now) * to_log2);
                largest[r] = now, shift[r] = -now * to_log2, total[r] *= fade;
                UNROLL for (int i = 0; i < HEAD / 4; i++) sums.at[r / 2][i / 2][r % 2 * 2 + i % 2] *= fade;
            }
            UNROLL for (int group = 0; group < GROUPS; group++) {
                UNROLL for (int j = 0; j < 2; j++) {
                    const uint4 pair = buffer.pair(16 * group + 8 * j);
                    UNROLL for (int i = 0; i < 4 * BANDS; i++) {
                        const int r = i / 2;
                        float& score = scores[group][r / 2][j][i % 4];
                        score = fast_exp2(fmaf(score, to_log2, shift[r]));
                        total[r] += score;
                        if (Shape::DROPOUT && !mask.keeps(factors[r], i % 2 ? pair.w : pair.z)) score = 0.0f;
                    }
                }
                buffer.mix(sums, scores[group], 1, 16 * group);
            }
        };
        Team::stream(Shape::rows(shape.tokens, Shape::TOKEN_PITCH, keys, Shape::KEY_COLUMN, team.head),
                     Shape::rows(shape.tokens, Shape::TOKEN_PITCH, keys, Shape::VALUE_COLUMN, team.head), keys, describe, absorb);

        bf16* corner = Shape::corner(y, Shape::INNER, queries, 0, team.head) + (Word)first_row * Shape::INNER;
        UNROLL for (int r = 0; r < 2 * BANDS; r++) {
            const int row = first_row + 8 * r;
            const float sum = quad_sum(total[r]);
            const bool exists = row < queries.count, silent = sum == 0.0f || !queries.live(row);
            const float kept_scale = Shape::DROPOUT ? mask.scale : 1.0f;
            sums.store(r, corner + 8 * r * Shape::INNER, exists, silent ? 0.0f : kept_scale * fast_reciprocal(sum));
            if (shape.log_sums && exists && threadIdx.x % 4 == 0) {
                const float log_sum = silent ? infinity() : largest[r] * to_log2 + fast_log2(sum);
                shape.log_sums[(Word)(queries.first_row + row) * Shape::HEADS + team.head] = log_sum;
            }
        }
    }

    DEVICE void run() const { shape.template dispatch<false>(blockIdx.x, *this); }
};
