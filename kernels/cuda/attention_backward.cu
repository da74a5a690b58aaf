// The gradients of attention's queries, keys and values, recomputing the probabilities.
//   y, dy                [queries, INNER]  bf16
//   overlaps             [queries, HEADS]  y . dy, which the first launch leaves for the second
//   d_queries, d_tokens  shaped as `queries` and `tokens`; overwritten, with zeros for masked rows
//   d_values_apart       likewise, as `values`
// A long set's block owns keys, while the queries stream past (attention.cuh). Its warps pass the
// scores' gradient through shared memory, and each then takes one band of the step's queries, or half
// of its columns, over all those keys. attention_query_sums.cu adds up the blocks' parts.
// A short set waits for memory, not for products. First warps own its queries, and find the overlaps
// from the probabilities, so that y is not read. Then warps own its keys.
#pragma once
#include "attention_query_sums.cu"

// A block's keys and a step's gradient of their scores, in shared memory behind the team's buffers.
// Both have a row for each key, and are stored as blocks of 8 x 8, which have no bank conflicts.
template <class Shape> struct KeyExchange {
    static constexpr int HEAD = Shape::HEAD, BANDS = Shape::BANDS, STEP = Shape::LONG_STEP, KEYS = 64 * BANDS;
    static constexpr int END = STEP == 0 ? 0 : Shape::LONG_BYTES + 2 * KEYS * (HEAD + STEP);

    static DEVICE char* keys(int key, int piece) { return shared_memory() + Shape::LONG_BYTES + (key / 8 * (HEAD / 8) + piece) * 128 + key % 8 * 16; }
    static DEVICE char* slopes(int key, int piece) { return keys(KEYS, 0) + (key / 8 * (STEP / 8) + piece) * 128 + key % 8 * 16; }
    // The first key of this warp's block of row r.
    static DEVICE int own(int r) { return threadIdx.x / 32 * 16 * BANDS + 8 * r; }
    static DEVICE void put(char* block, unsigned pair) { ((unsigned*)block)[threadIdx.x % 32] = pair; }

    // The slopes of spare keys stay zeros.
    static DEVICE void open(const Fragments<HEAD, BANDS>& k) {
        UNROLL for (int r = 0; r < 2 * BANDS; r++) {
            UNROLL for (int d = 0; d < HEAD / 8; d++) put(keys(own(r), d), k.at[r / 2][d][r % 2]);
            UNROLL for (int piece = 0; piece < STEP / 8; piece++) put(slopes(own(r), piece), 0);
        }
    }

    // For queries first..first+16 of the step. `left` keys of the set lie at or after this lane's first.
    static DEVICE void put_slopes(const RegisterTile<BANDS, 16>& gradient, int first, int left) {
        UNROLL for (int i = 0; i < 4 * BANDS; i++)
            if (i / 2 * 8 < left) put(slopes(own(i / 2), first / 8 + i % 2), gradient.packed(i / 2, i % 2));
    }

    // slopes^T keys, for one band of the step's queries and COLS columns.
    template <int COLS> static DEVICE RegisterTile<1, COLS> product(int band, int column) {
        const int lane = threadIdx.x % 32;
        RegisterTile<1, COLS> sums;
        UNROLL for (int first = 0; first < KEYS; first += 16) {
            unsigned a[1][4];
            ldmatrix_x4_trans(a[0], slopes(lane % 8 + lane / 16 * 8, 2 * band + lane / 8 % 2) + 2 * first * STEP);
            mix_16_rows(sums, a, [&](int key, int piece) { return keys(key, column / 8 + piece) + 2 * first * HEAD; });
        }
        return sums;
    }
};

// The sums along a warp's queries, of one factor of the scores' gradient.
template <int BANDS> struct RowSums {
    PerRow<BANDS> partial = {};
    RegisterTile<BANDS, 8> rounded;  // as the products see them

    DEVICE void add(const RegisterTile<BANDS, 16>& tile) { partial = tile.partial_row_sum(partial), tile.add_rounded_rows(rounded); }
};

template <bool FIRST, class A, class B> DEVICE const auto& choose(const A& first, const B& second) {
    if constexpr (FIRST) return first;
    else return second;
}

template <class Shape> struct AttentionBackward {
    using Exchange = KeyExchange<Shape>;
    using Sums = QuerySums<Shape>;
    static constexpr int THREADS = Shape::THREADS, SHARED_BYTES = larger(4 * Shape::SHORT_BYTES, Exchange::END);
    static constexpr int HEAD = Shape::HEAD, BANDS = Shape::BANDS;
    // The two matrices of a side: keys and values, or queries and dy.
    static constexpr int SCORED = 0, MIXED = 1;

    Shape shape;
    Sums query_sums;
    const bf16* dy;
    float* overlaps;
    bf16 *d_queries, *d_tokens, *d_values_apart;

    template <bool OWNS_KEYS, class Team> DEVICE void work(const Team& team) const {
        constexpr bool IS_LONG = Team::THREADS > 32;
        const Side queries = shape.queries_of(team.span), keys = shape.keys_of(team.span);
        const Side own = OWNS_KEYS ? keys : queries, other = OWNS_KEYS ? queries : keys;
        const Mask mask = shape.mask_of(team.span, team.head);
        const float to_log2 = shape.scale * LOG2_E;
        const float kept_scale = Shape::kept_scale(team.span), kept_share = fast_reciprocal(kept_scale);
        const Rows q = Shape::rows(shape.queries, Shape::QUERY_PITCH, queries, 0, team.head);
        const Rows d_out = Shape::rows(dy, Shape::INNER, queries, 0, team.head);
        const Rows k = shape.key_rows(keys, team.head), v = shape.value_rows(keys, team.head);

        // A row's term in the exponent, its dropout factor, and minus its overlap.
        const auto of_key = [&](int row) { return Terms{keys.log_weight(row), Shape::DROPOUT ? mask.col(row) : 0, 0.0f}; };
        const auto of_query = [&](int row) {
            const Word at = (Word)(queries.first_row + row) * Shape::HEADS + team.head;
            const bool live = queries.live(row);
            return Terms{live ? -shape.log_sums[at] : -infinity(), Shape::DROPOUT ? mask.row(row) : 0, OWNS_KEYS && live ? -overlaps[at] * kept_share : 0.0f};
        };

        const Fragments<HEAD, BANDS> own_scored(OWNS_KEYS ? k : q, own, team.first), own_mixed(OWNS_KEYS ? v : d_out, own, team.first);
        const int first_row = team.first + threadIdx.x % 32 / 4;
        OwnedTerms<BANDS> owned;
        UNROLL for (int r = 0; r < 2 * BANDS; r++) owned.set(r, OWNS_KEYS ? of_key(first_row + 8 * r) : of_query(first_row + 8 * r));
        // Queries have no d_values. They sum their keys there, weighted by the chances.
        RegisterTile<BANDS, HEAD> d_scored, d_values;
        RowSums<BANDS> slope_sums, chance_sums;
        float reach = 0.0f;
        if constexpr (IS_LONG) {
            Exchange::open(own_scored);
            if (Sums::are_needed(team.span)) reach = query_sums.of(team.span, team.index, team.head).reach(team.span);
        }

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
            if (Shape::DROPOUT) shares.drop(mask, query.factor, key.factor);
            if (!OWNS_KEYS) {
                // y . dy is the sum of the first term over all keys, so the second has to wait.
                slopes.mul(shares);
                slope_sums.add(slopes), chance_sums.add(chances);
            } else if (Shape::DROPOUT) {
                chances.mul(query.overlap);
                slopes.mul_add(shares, chances);
            } else {
                slopes.add(query.overlap);
                slopes.mul(chances);
            }
            if constexpr (IS_LONG) Exchange::put_slopes(slopes, first, own.count - first_row);
            buffer.mix(d_scored, slopes, SCORED, first);
            buffer.mix(d_values, OWNS_KEYS ? shares : chances, OWNS_KEYS ? MIXED : SCORED, first);
        };
        Team::template stream<OWNS_KEYS>(OWNS_KEYS ? q : k, OWNS_KEYS ? d_out : v, other, describe, [&](typename Team::Rowset buffer, int left) {
            const bool has_rows = team.first < own.count;
            // Without a branch between them, the groups of a full step overlap.
            if (has_rows && Team::STEP > 32 && left >= Team::STEP) {
                UNROLL for (int first = 0; first < Team::STEP; first += 16) absorb_group(buffer, first, true);
            } else if (has_rows) {
                KEEP_LOOP for (int first = 0; first < min(left, Team::STEP); first += 16) absorb_group(buffer, first, false);
            }
            if constexpr (IS_LONG) add_to_queries(team, other.count - left, reach);
        });

        const float factor = shape.scale * kept_scale;
        if constexpr (OWNS_KEYS) {
            constexpr int PITCH = Shape::TOKEN_PITCH;
            bf16* corner = Shape::corner(d_tokens, PITCH, keys, Shape::KEY_COLUMN, team.head);
            Shape::store_gradient(d_scored, corner, PITCH, team.first, keys, factor);
            Shape::store_gradient(d_values, Shape::APART ? Shape::corner(d_values_apart, PITCH, keys, 0, team.head) : corner + Shape::INNER, PITCH, team.first, keys, kept_scale);
        } else {
            const auto mean = [](float slopes, float chances) { return chances == 0.0f ? 0.0f : slopes * fast_reciprocal(chances); };
            UNROLL for (int r = 0; r < 2 * BANDS; r++) {
                const int row = first_row + 8 * r;
                const float overlap = kept_scale * mean(quad_sum(slope_sums.partial.at[r]), quad_sum(chance_sums.partial.at[r]));
                if (row < queries.count && threadIdx.x % 4 == 0) overlaps[(Word)(queries.first_row + row) * Shape::HEADS + team.head] = overlap;
            }
            // With the rounded sums, what all keys have in common cancels.
            d_values.mul_add(PerRow<BANDS>::of([&](int r) { return -mean(slope_sums.rounded(r, 0), chance_sums.rounded(r, 0)); }), d_scored);
            Shape::store_gradient(d_values, Shape::corner(d_queries, Shape::QUERY_PITCH, queries, 0, team.head), Shape::QUERY_PITCH, team.first, queries, factor);
        }
    }

    // Adds this block's keys to the gradient of a step's queries, from query `first`. The whole block must call it.
    template <class Team> DEVICE void add_to_queries(const Team& team, int first, float reach) const {
        constexpr int STEP_BANDS = Team::STEP / 16, COLS = HEAD * STEP_BANDS / 4;
        const Side queries = shape.queries_of(team.span);
        const int warp = uniform(threadIdx.x / 32), band = warp % STEP_BANDS, column = warp / STEP_BANDS * COLS;
        const bool is_shared = Sums::are_needed(team.span);
        const Sums own = query_sums.of(team.span, team.index, team.head);
        first += 16 * band;
        const auto units = is_shared ? own.units(first, reach) : PerRow<1>::all(1.0f);
        sync_block();
        if (first >= queries.count) return;
        auto gradient = Exchange::template product<COLS>(band, column);
        if (is_shared) {
            gradient.mul(PerRow<1>::of([&](int r) { return fast_reciprocal(units.at[r]); }));
            gradient.apply([&](float part, int r, int c) { return add_rounded(own.cell(first, column, r, c), part), part; });
        } else {
            bf16* corner = Shape::corner(d_queries, Shape::QUERY_PITCH, queries, column, team.head);
            Shape::store_gradient(gradient, corner, Shape::QUERY_PITCH, first, queries, shape.scale * Shape::kept_scale(team.span));
        }
    }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        Shape::each_team(tile, [&](int team) { shape.template short_team<false>(team, *this); });
        sync_block();
        Shape::each_team(tile, [&](int team) { shape.template short_team<true>(team, *this); });
    }

    DEVICE void run() const {
        const int block = blockIdx.x - (int)shape.long_blocks;
        if (block < 0) shape.template long_team<true>(blockIdx.x, *this);
        else shape.template short_team<true>(4 * block + uniform(threadIdx.x / 32), *this);
    }
};

// The launch before that one. It has a block for each head of each long span, and then the short sets' queries.
template <class Shape> struct OpenAttention {
    static constexpr int THREADS = Shape::THREADS, SHARED_BYTES = larger(4 * Shape::SHORT_BYTES, Opening<Shape>::SHARED_BYTES);

    AttentionBackward<Shape> backward;
    const bf16* y;

    DEVICE void run() const {
        const int block = blockIdx.x - (int)backward.shape.long_blocks * Shape::BANDS / 2;
        if (block < 0) Opening<Shape>::run(backward.shape, backward.query_sums, y, backward.dy, backward.overlaps);
        else backward.shape.template short_team<false>(4 * block + uniform(threadIdx.x / 32), backward);
    }
};
