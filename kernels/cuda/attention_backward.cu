// The gradients of attention's queries, keys and values, recomputing the probabilities.
//   dy                   [queries, INNER]  bf16
//   overlaps             [queries, HEADS]  y . dy
//   d_queries, d_tokens  shaped as `queries` and `tokens`; overwritten, with zeros for masked rows
// Even blocks own keys and odd blocks own queries; the other side streams past (attention.cuh).
// Each probability is thus computed twice, but no sum crosses warps and none needs an atomic.
#pragma once
#include "attention.cuh"

template <class Shape> struct AttentionBackward {
    static constexpr int THREADS = Shape::THREADS, SHARED_BYTES = Shape::SHARED_BYTES;
    static constexpr int HEAD = Shape::HEAD, BANDS = Shape::BANDS;

    Shape shape;
    const bf16* dy;
    const float* overlaps;
    bf16 *d_queries, *d_tokens;

    template <bool OWNS_KEYS, class Team> DEVICE void work(const Team& team) const {
        const Side queries = shape.queries_of(team.span), keys = shape.keys_of(team.span);
        const Side own = OWNS_KEYS ? keys : queries, other = OWNS_KEYS ? queries : keys;
        const Mask mask = shape.mask_of(team.span, team.head);
        const float to_log2 = shape.scale * LOG2_E;
        const float kept_scale = Shape::DROPOUT ? mask.scale : 1.0f, kept_share = fast_reciprocal(kept_scale);
        const Rows q = Shape::rows(shape.queries, Shape::QUERY_PITCH, queries, 0, team.head);
        const Rows d_out = Shape::rows(dy, Shape::INNER, queries, 0, team.head);
        const Rows k = Shape::rows(shape.tokens, Shape::TOKEN_PITCH, keys, Shape::KEY_COLUMN, team.head);
        const Rows v = Shape::rows(shape.tokens, Shape::TOKEN_PITCH, keys, Shape::VALUE_COLUMN, team.head);

        // A row's term in the exponent, its dropout factor, and minus its overlap.
        const auto of_key = [&](int row) { return Column{keys.log_weight(row), Shape::DROPOUT ? mask.col(row) : 0, 0.0f}; };
        const auto of_query = [&](int row) {
            const Word at = (Word)(queries.first_row + row) * Shape::HEADS + team.head;
            const bool live = queries.live(row);
            return Column{live ? -shape.log_sums[at] : -infinity(), Shape::DROPOUT ? mask.row(row) : 0, live ? -overlaps[at] * kept_share : 0.0f};
        };

        const Fragments<HEAD, BANDS> own_scored(OWNS_KEYS ? k : q, own, team.first), own_mixed(OWNS_KEYS ? v : d_out, own, team.first);
        const int first_row = team.first + threadIdx.x % 32 / 4;
        Column rows[2 * BANDS];
        UNROLL for (int r = 0; r < 2 * BANDS; r++) rows[r] = OWNS_KEYS ? of_key(first_row + 8 * r) : of_query(first_row + 8 * r);
        Sums<HEAD, BANDS> d_scored, d_values;

        const auto describe = [&](int row) { return OWNS_KEYS ? of_query(row) : of_key(row); };
        const auto absorb_group = [&](typename Team::Rowset buffer, int first, bool is_full) {
            const uint4 pairs[2] = {buffer.pair(first), buffer.pair(first + 8)};
            // Without weights, a key's term only masks spare keys, and owned ones are never stored.
            const bool keys_matter = Shape::WEIGHTED || (!OWNS_KEYS && !is_full);
            float shares[BANDS][2][4] = {}, slopes[BANDS][2][4] = {};
            buffer.score(shares, own_scored, 0, first);
            buffer.score(slopes, own_mixed, 1, first);
            UNROLL for (int j = 0; j < 2; j++) {
                const float2 streamed = OWNS_KEYS ? buffer.overlap_pair(first + 8 * j) : make_float2(0.0f, 0.0f);
                UNROLL for (int i = 0; i < 4 * BANDS; i++) {
                    const Column& row = rows[i / 2];
                    float &share = shares[i / 4][j][i % 4], &slope = slopes[i / 4][j][i % 4];
                    const float passing = __uint_as_float(i % 2 ? pairs[j].y : pairs[j].x);
                    const float exponent = fmaf(share, to_log2, OWNS_KEYS ? passing : row.exponent);
                    const float chance = fast_exp2(keys_matter ? exponent + (OWNS_KEYS ? row.exponent : passing) : exponent);
                    const float overlap = !OWNS_KEYS ? row.overlap : i % 2 ? streamed.y : streamed.x;
                    const bool kept = !Shape::DROPOUT || mask.keeps(row.factor, i % 2 ? pairs[j].w : pairs[j].z);
                    share = kept ? chance : 0.0f;
                    slope = Shape::DROPOUT ? fmaf(share, slope, chance * overlap) : chance * (slope + overlap);
                }
            }
            buffer.mix(d_scored, slopes, 0, first);
            if (OWNS_KEYS) buffer.mix(d_values, shares, 1, first);
        };
        Team::stream(OWNS_KEYS ? q : k, OWNS_KEYS ? d_out : v, other, describe, [&](typename Team::Rowset buffer, int left) {
            if (team.first >= own.count) return;
            // Without a branch between them, the groups of a full step overlap.
            if (Team::STEP > 32 && left >= Team::STEP) {
                UNROLL for (int first = 0; first < Team::STEP; first += 16) absorb_group(buffer, first, true);
            } else {
                KEEP_LOOP for (int first = 0; first < min(left, Team::STEP); first += 16) absorb_group(buffer, first, false);
            }
        });

        constexpr int PITCH = OWNS_KEYS ? Shape::TOKEN_PITCH : Shape::QUERY_PITCH;
        bf16* corner = Shape::corner(OWNS_KEYS ? d_tokens : d_queries, PITCH, own, OWNS_KEYS ? Shape::KEY_COLUMN : 0, team.head) + (Word)first_row * PITCH;
        UNROLL for (int r = 0; r < 2 * BANDS; r++) {
            const int row = first_row + 8 * r;
            d_scored.store(r, corner + 8 * r * PITCH, row < own.count, shape.scale * kept_scale);
            if (OWNS_KEYS) d_values.store(r, corner + 8 * r * PITCH + Shape::INNER, row < own.count, kept_scale);
        }
    }

    DEVICE void run() const {
        if (blockIdx.x % 2 == 0) shape.template dispatch<true>(blockIdx.x / 2, *this);
        else shape.template dispatch<false>(blockIdx.x / 2, *this);
    }
};
