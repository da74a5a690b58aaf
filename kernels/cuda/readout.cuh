// What both directions of the folded readout share: how the tokens are cut, and sums over them.
//   a wide tensor  [sets, HEADS, WIDTH]   bf16
//   later          [tiles, HEADS, WIDTH]  bf16; the sum of any part but a set's first, at the tile where it starts
// Sets are cut into parts of up to 128 rows. A warp owns the parts that start in one window of 128
// rows of a run. It takes each through eight heads at a time, in steps of 16 rows. In a step, lane
// 4g + t owns heads 2t and 2t + 1 of rows g and g + 8.
#pragma once
#include "plan.cuh"
#include "warp_rows.cuh"

// Forward, parts are counted FROM_SET's first row, so that its result has the same bits in any batch.
// Backward they are counted from the run's, which gives every warp the same work.
template <bool FROM_SET> struct Parts {
    static constexpr int ROWS = 128;

    bf16* first;
    bf16* later;

    // Where the part after the one with this row would start.
    static DEVICE int after(int row, const SetPlan& set, const RunPlan& run) {
        return row + ROWS - (row - (FROM_SET ? set.first_row : run.first_row[0])) % ROWS;
    }

    DEVICE bf16* sum(int index, const SetPlan& set, int start, int cols) const {
        return start == set.first_row ? first + (Word)index * cols : later + (Word)(start / TILE_ROWS) * cols;
    }
};

// A warp's place in its window.
template <class Parts, int HEADS> struct Walk {
    const RunPlan& run;
    const SetPlan* sets;
    int window_end, index = 0;
    SetPlan set = {};
    int start = 0, end = 0, first_head = 0, first_row = 0;

    DEVICE Walk(const RunPlan& run, const TilePlan* tiles, const SetPlan* sets, int window) : run(run), sets(sets) {
        const int from = run.first_row[0] + window * Parts::ROWS;
        window_end = min(from + Parts::ROWS, run.first_row[0] + run.rows[0]);
        if (from < window_end) index = tiles[from / TILE_ROWS].first_set;
        seek(from);
    }

    // Goes to the first part that starts at `from` or later.
    DEVICE void seek(int from) {
        KEEP_LOOP for (start = from; start < window_end; index++) {
            set = sets[index];
            const int set_end = set.first_row + set.rows;
            if (set_end <= start) continue;
            if (start > set.first_row) start = min(Parts::after(start - 1, set, run), set_end);
            end = min(Parts::after(start, set, run), set_end);
            if (start < set_end) break;
        }
        first_head = 0, first_row = start;
    }

    DEVICE void advance() {
        if (!is_last()) first_row += 16;
        else if (first_head + 8 < HEADS) first_head += 8, first_row = start;
        else seek(end);
    }

    DEVICE bool is_live() const { return start < window_end; }
    DEVICE bool is_first() const { return first_row == start; }
    DEVICE bool is_last() const { return first_row + 16 >= end; }

    // This lane's rows and heads.
    DEVICE int row(int r) const { return first_row + 8 * r + quad(); }
    DEVICE bool has(int r) const { return row(r) < end; }
    DEVICE int place(int r) const { return row(r) - set.first_row; }
    DEVICE int head(int h) const { return (HEADS > 8 ? first_head : 0) + 2 * place_in_quad() + h; }
};

// For eight heads, the sum of some rows times their shares.
template <int WIDTH> struct Mixture {
    // [pair of blocks][place g of the first or of the second block, and head 2t or 2t + 1]
    float sums[WIDTH / 16][4] = {};

    // `shares` has a word for each of the lane's rows. The whole warp must call it.
    DEVICE void add(const SharedRows<WIDTH>& rows, const unsigned (&shares)[2]) {
        BOTH(r) rows.block(8 * r + quad(), rows.SPARE)[place_in_quad()] = shares[r];
        sync_warp();
        unsigned a[4], b[2];
        ldmatrix_x2_trans(b, rows.block(threadIdx.x % 16, rows.SPARE));
        UNROLL for (int pair = 0; pair < WIDTH / 16; pair++) {
            rows.get_transposed(a, pair);
            mma_k16(sums[pair], a[0], a[1], a[2], a[3], b[0], b[1]);
        }
        sync_warp();
    }

    DEVICE void scale(const float (&factors)[2]) {
        UNROLL for (int i = 0; i < WIDTH / 4; i++) sums[i / 4][i % 4] *= factors[i % 2];
    }

    // Neighbouring quads swap a head each, so that a lane has eight neighbouring columns of one.
    // It calls `finish(those, their place in the wide row, which of the lane's heads)` first.
    template <int HEADS, class Walk, class Finish> DEVICE void store(bf16* wide, const Walk& walk, Finish finish) const {
        const bool is_odd = quad() % 2;
        UNROLL for (int slab = 0; slab < WIDTH / 32; slab++) {
            Eight values;
            UNROLL for (int j = 0; j < 4; j++) {
                const float even = sums[2 * slab + j / 2][j % 2 * 2], odd = sums[2 * slab + j / 2][j % 2 * 2 + 1];
                const float other = shuffle_xor(is_odd ? even : odd, 4);
                values.at[2 * j] = is_odd ? other : even, values.at[2 * j + 1] = is_odd ? odd : other;
            }
            const int place = walk.head(is_odd) * WIDTH + 32 * slab + quad() / 2 * 8;
            if (walk.head(is_odd) < HEADS) finish(values, place, is_odd), values.store(wide + place);
        }
    }
};

// The dropout of a lane's two heads. A key is a column of their masks.
template <bool DROPOUT> struct HeadMasks {
    Mask masks[2];
    unsigned queries[2];

    template <class Walk> DEVICE void start(const Walk& walk, unsigned site) {
        const Mask of_set = walk.run.attention_mask.branch(~(walk.index - walk.run.first_row[SETS])).branch(site);
        BOTH(h) masks[h] = of_set.branch(walk.head(h)), queries[h] = masks[h].row(0);
    }

    DEVICE float kept(float share, int place, int h) const {
        return !DROPOUT ? share : masks[h].keeps(queries[h], masks[h].col(place)) ? share * masks[h].scale : 0.0f;
    }
};

// The fields that both directions have. A set's first SKIPPED rows are no keys.
template <class Tokens_, int HEADS_, int SKIPPED, bool DROPOUT> struct Readout {
    using Tokens = Tokens_;
    using Masks = HeadMasks<DROPOUT>;
    using Rows = SharedRows<Tokens::WIDTH>;
    static constexpr int HEADS = HEADS_, WIDTH = Tokens::WIDTH, WARPS = Tokens::WARPS, WIDE = HEADS * WIDTH;
    static constexpr int OWN_BYTES = WARPS * 2 * Rows::BYTES, SHARED_BYTES = OWN_BYTES + Tokens::SHARED_BYTES;

    const RunPlan* runs;
    const TilePlan* tiles;
    const SetPlan* sets;
    const bf16* queries;  // wide
    float scale;
    unsigned site;
    Tokens tokens;

    // Each warp has a step's tokens in shared memory, and eight heads of one or two wide rows.
    static DEVICE Rows tokens_of(int warp) { return {shared_memory() + warp * Rows::BYTES}; }
    static DEVICE Rows heads_of(int warp) { return tokens_of(WARPS + warp); }

    template <class Walk> static DEVICE bool is_key(const Walk& walk, int r) { return walk.has(r) && walk.place(r) >= SKIPPED; }

    // This lane's columns of head g of the walk's eight.
    template <class Walk> static DEVICE uint4 load_head(const bf16* wide, const Walk& walk, int slab) {
        const int head = walk.first_head + quad();
        const bf16* from = wide + (Word)walk.index * WIDE + (head * WIDTH + 32 * slab + 8 * place_in_quad());
        return head < HEADS ? load_constant((const uint4*)from) : make_uint4(0, 0, 0, 0);
    }
};
