// y = dropout(softmax(scale q k^T + ln weights)) v, by an online softmax.
//   y  [queries, INNER]  bf16; zeros for a masked query, or one without a live key
// Warps own queries and the keys stream past; attention.cuh has the other shapes and the teams.
#pragma once
#include "attention.cuh"

template <class Shape> struct AttentionForward {
    static constexpr int THREADS = Shape::THREADS, SHARED_BYTES = larger(4 * Shape::SHORT_BYTES, Shape::LONG_BYTES);
    static constexpr int HEAD = Shape::HEAD, BANDS = Shape::BANDS;

    Shape shape;
    bf16* y;

    template <bool, class Team> DEVICE void work(const Team& team) const {
        constexpr int STEP = Team::STEP, KEYS = 0, VALUES = 1;
        const Side queries = shape.queries_of(team.span), keys = shape.keys_of(team.span);
        const Mask mask = shape.mask_of(team.span, team.head);
        const float to_log2 = shape.scale * LOG2_E, from_log2 = fast_reciprocal(to_log2);
        const Fragments<HEAD, BANDS> q(Shape::rows(shape.queries, Shape::QUERY_PITCH, queries, 0, team.head), queries, team.first);
        const int first_row = team.first + threadIdx.x % 32 / 4;

        RegisterTile<BANDS, HEAD> sums;
        // A finite start keeps "minus infinity minus itself" out of a step without a live key.
        auto largest = PerRow<BANDS>::all(-1e30f), total = PerRow<BANDS>::all(0.0f);
        const auto query_factors = PerRow<BANDS, unsigned>::of([&](int r) { return mask.row(first_row + 8 * r); });

        // The forward pass adds the weights to the raw scores, before it takes their largest.
        const auto describe = [&](int key) { return Terms{keys.log_weight(key) * from_log2, Shape::DROPOUT ? mask.col(key) : 0, 0.0f}; };
        const auto absorb = [&](typename Team::Rowset buffer, int left) {
            if (team.first >= queries.count) return;
            auto scores = buffer.template score<STEP>(q, KEYS, 0);
            if (Shape::WEIGHTED || left < STEP) scores.add(buffer.template terms<STEP>(0).exponent);

            PerRow<BANDS> shift;
            UNROLL for (int r = 0; r < 2 * BANDS; r++) {
                const float now = scores.row_max(r, largest.at[r]), fade = fast_exp2((largest.at[r] - now) * to_log2);
                largest.at[r] = now, shift.at[r] = -now * to_log2, total.at[r] *= fade;
                sums.mul_row(r, fade);
            }

            // Sixteen keys at a time, so that their product overlaps the next ones' exponentials.
            UNROLL for (int first = 0; first < STEP; first += 16) {
                const auto streamed = buffer.template terms<16>(first);
                auto shares = scores.template columns<16>(first);
                shares.mul_add(PerRow<BANDS>::all(to_log2), shift);
                shares.exp2();
                total = shares.partial_row_sum(total);
                if (Shape::DROPOUT) shares.drop(mask, query_factors, streamed.factor);
                buffer.mix(sums, shares, VALUES, first);
            }
        };
        Team::template stream<false>(shape.key_rows(keys, team.head), shape.value_rows(keys, team.head), keys, describe, absorb);

        bf16* corner = Shape::corner(y, Shape::INNER, queries, 0, team.head) + (Word)first_row * Shape::INNER;
        UNROLL for (int r = 0; r < 2 * BANDS; r++) {
            const int row = first_row + 8 * r;
            const float sum = quad_sum(total.at[r]);
            const bool exists = row < queries.count, silent = sum == 0.0f || !queries.live(row);
            sums.store_row(r, corner + 8 * r * Shape::INNER, exists, silent ? 0.0f : Shape::kept_scale(team.span) * fast_reciprocal(sum));
            if (shape.log_sums && exists && threadIdx.x % 4 == 0) {
                const float log_sum = silent ? infinity() : largest.at[r] * to_log2 + fast_log2(sum);
                shape.log_sums[(Word)(queries.first_row + row) * Shape::HEADS + team.head] = log_sum;
            }
        }
    }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        Shape::each_team(tile, [&](int team) { shape.template short_team<false>(team, *this); });
    }

    DEVICE void run() const {
        const int block = blockIdx.x - (int)shape.long_blocks;
        if (block < 0) shape.template long_team<false>(blockIdx.x, *this);
        else shape.template short_team<false>(4 * block + uniform(threadIdx.x / 32), *this);
    }
};
