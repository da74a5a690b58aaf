// The gradients of attention's queries, keys and values, recomputing the probabilities.
//   dy                   [queries, INNER]  bf16
//   overlaps             [queries, HEADS]  y . dy
//   d_queries, d_tokens  shaped as `queries` and `tokens`; overwritten, with zeros for masked rows
//   d_values_apart       likewise, as `values`
// Even blocks own keys and odd blocks own queries; the other side streams past (attention.cuh).
// Each probability is thus computed twice, but no sum crosses warps and none needs an atomic.
#pragma once
#include "attention.cuh"

template <bool FIRST, class A, class B> DEVICE const auto& choose(const A& first, const B& second) {
    if constexpr (FIRST) return first;
    else return second;
}

template <class Shape> struct AttentionBackward {
    static constexpr int THREADS = Shape::THREADS, SHARED_BYTES = Shape::SHARED_BYTES;
    static constexpr int HEAD = Shape::HEAD, BANDS = Shape::BANDS;
    // The two matrices of a side: keys and values, or queries and dy.
    static constexpr int SCORED = 0, MIXED = 1;

    Shape shape;
    const bf16* dy;
    const float* overlaps;
    bf16 *d_queries, *d_tokens, *d_values_apart;

    template <bool OWNS_KEYS, class Team> DEVICE void work(const Team& team) const {
        const Side queries = shape.queries_of(team.span), keys = shape.keys_of(team.span);
        const Side own = OWNS_KEYS ? keys : queries, other = OWNS_KEYS ? queries : keys;
        const Mask mask = shape.mask_of(team.span, team.head);
        const float to_log2 = shape.scale * LOG2_E;
        const float kept_scale = Shape::DROPOUT ? mask.scale : 1.0f, kept_share = fast_reciprocal(kept_scale);
        const Rows q = Shape::rows(shape.queries, Shape::QUERY_PITCH, queries, 0, team.head);
        const Rows d_out = Shape::rows(dy, Shape::INNER, queries, 0, team.head);
        const Rows k = Shape::rows(shape.tokens, Shape::TOKEN_PITCH, keys, Shape::KEY_COLUMN, team.head);
        const Rows v = shape.value_rows(keys, team.head);

        // A row's term in the exponent, its dropout factor, and minus its overlap.
        const auto of_key = [&](int row) { return Terms{keys.log_weight(row), Shape::DROPOUT ? mask.col(row) : 0, 0.0f}; };
        const auto of_query = [&](int row) {
            const Word at = (Word)(queries.first_row + row) * Shape::HEADS + team.head;
            const bool live = queries.live(row);
            return Terms{live ? -shape.log_sums[at] : -infinity(), Shape::DROPOUT ? mask.row(row) : 0, live ? -overlaps[at] * kept_share : 0.0f};
        };

        const Fragments<HEAD, BANDS> own_scored(OWNS_KEYS ? k : q, own, team.first), own_mixed(OWNS_KEYS ? v : d_out, own, team.first);
        const int first_row = team.first + threadIdx.x % 32 / 4;
        OwnedTerms<BANDS> owned;
        UNROLL for (int r = 0; r < 2 * BANDS; r++) owned.set(r, OWNS_KEYS ? of_key(first_row + 8 * r) : of_query(first_row + 8 * r));
        RegisterTile<BANDS, HEAD> d_scored, d_values;

        const auto describe = [&](int row) { return OWNS_KEYS ? of_query(row) : of_key(row); };
        const auto absorb_group = [&](typename Team::Rowset buffer, int first, bool is_full) {
            const auto streamed = buffer.template terms<16>(first);
            const auto& query = choose<OWNS_KEYS>(streamed, owned);
            const auto& key = choose<OWNS_KEYS>(owned, streamed);
            auto chances = buffer.template score<16>(own_scored, SCORED, first);  // q . k
            auto slopes = buffer.template score<16>(own_mixed, MIXED, first);  // dy . v

            chances.mul_add(PerRow<BANDS>::all(to_log2), query.exponent);
            // Without weights, a key's term only masks spare keys, and owned ones are never stored.
            if (Shape::WEIGHTED || (!OWNS_KEYS && !is_full)) chances.add(key.exponent);
            chances.exp2();

            // The scores' gradient: shares (dy . v) - chances (y . dy), where shares are the kept chances.
            auto shares = chances;
            if (Shape::DROPOUT) {
                shares.drop(mask, query.factor, key.factor);
                chances.mul(query.overlap);
                slopes.mul_add(shares, chances);
            } else {
                slopes.add(query.overlap);
                slopes.mul(chances);
            }
            buffer.mix(d_scored, slopes, SCORED, first);
            if (OWNS_KEYS) buffer.mix(d_values, shares, MIXED, first);
        };
        Team::template stream<OWNS_KEYS>(OWNS_KEYS ? q : k, OWNS_KEYS ? d_out : v, other, describe, [&](typename Team::Rowset buffer, int left) {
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
        bf16* value_corner = Shape::APART ? Shape::corner(d_values_apart, PITCH, own, 0, team.head) + (Word)first_row * PITCH : corner + Shape::INNER;
        UNROLL for (int r = 0; r < 2 * BANDS; r++) {
            const bool exists = 8 * r < own.count - first_row;
            d_scored.store_row(r, corner + 8 * r * PITCH, exists, shape.scale * kept_scale);
            if (OWNS_KEYS) d_values.store_row(r, value_corner + 8 * r * PITCH, exists, kept_scale);
        }
    }

    DEVICE void run() const {
        if (blockIdx.x % 2 == 0) shape.template dispatch<true>(blockIdx.x / 2, *this);
        else shape.template dispatch<false>(blockIdx.x / 2, *this);
    }
};
