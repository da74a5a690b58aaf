// The folded readout's products with its projection, which meet each set once.
//   weight      [2, HEADS, SIZE, WIDTH]  the keys' half, then the values'; PART chooses one
//   x, y, dy    [sets, HEADS, SIZE]      bf16
//   wide        [sets, HEADS, WIDTH]     bf16
//   totals      [sets, LANES]
// These are stages of a chain (tile.cuh). The warps take the slabs of a result in turn. A patch of
// weights may span several heads, and those that a product does not want are taken as zeros.
#pragma once
#include "tile.cuh"
#include "warp_rows.cuh"

// wide[head] = x[head] weight[head]
template <int HEADS, int SIZE, int WIDTH, int PART> struct Fold {
    static constexpr int INNER = HEADS * SIZE;

    Word weight;
    const bf16* x;
    bf16* wide;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        _Pragma("unroll 2") for (int slab = tile.warp(); slab < HEADS * WIDTH / 32; slab += Tile::WARPS) {
            const int head = slab / (WIDTH / 32), out = slab % (WIDTH / 32);
            typename Tile::Slab sum = {};
            const auto add = [&](int in) {
                const PackedPatch patch(tile.transposed + weight, (2 * out + PART) * (INNER / 32) + in, tile.column(in) / SIZE == head);
                const auto rows = tile.template load_packed<INNER>(x, in);
                UNROLL for (int band = 0; band < Tile::BANDS; band++) patch.multiply(rows.row + 2 * band, sum.row + 2 * band);
            };
            if (32 % SIZE == 0) add(head * SIZE / 32);
            else KEEP_LOOP for (int in = head * SIZE / 32; 32 * in < (head + 1) * SIZE; in++) add(in);
            tile.template store<HEADS * WIDTH>(wide, slab, sum);
        }
    }
};

// y[head] = wide[head] weight[head]^T + totals[head] bias[head]. Only the values have the second term.
template <int HEADS, int SIZE, int WIDTH, int PART, int LANES> struct Unfold {
    static constexpr int INNER = HEADS * SIZE, SLABS = WIDTH / 32;

    Word weight, bias;
    const bf16* wide;
    const float* totals;
    bf16* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int out = tile.warp(); out < INNER / 32; out += Tile::WARPS) {
            typename Tile::Slab sum = {};
            const int first = 32 * out / SIZE * SLABS, end = ((32 * out + 31) / SIZE + 1) * SLABS, own_head = (32 * out + quad() / 2 * 8) / SIZE;
            _Pragma("unroll 2") for (int in = first; in < end; in++) {
                const PackedPatch patch(tile.packed + weight, (PART * INNER / 32 + out) * SLABS + in % SLABS, in / SLABS == own_head);
                const auto rows = tile.template load_packed<HEADS * WIDTH>(wide, in);
                UNROLL for (int band = 0; band < Tile::BANDS; band++) patch.multiply(rows.row + 2 * band, sum.row + 2 * band);
            }
            if (PART == 1) {
                const Eight terms = tile.weights(bias + INNER, out);
                EACH_ROW(r) {
                    const float total = tile.live(r) ? totals[(Word)(tile.first_row + tile.row(r)) * LANES + tile.column(out) / SIZE] : 0.0f;
                    EACH_COLUMN(c) sum.row[r].at[c] = fmaf(total, terms.at[c], sum.row[r].at[c]);
                }
            }
            tile.template store<INNER>(y, out, sum);
        }
    }
};

// The projection's gradient, summed over each band of 16 sets. The threads take its 8 x 8 blocks in turn.
//   narrow, wide  for the keys the queries and the wide queries' gradient; for the values dy and the mixed tokens
//   d_weight      [sets / 16, 2, HEADS, SIZE, WIDTH]
//   d_bias        [sets / 16, 2, HEADS, SIZE]; zeros for the keys
template <int HEADS, int SIZE, int WIDTH, int LANES> struct ProjectionGradient {
    static constexpr int INNER = HEADS * SIZE, BLOCKS = 2 * INNER / 8 * (WIDTH / 8);

    const bf16 *queries, *d_queries, *dy, *mixed;
    const float* totals;
    float *d_weight, *d_bias;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const int end = tile.first_row + tile.plan.rows;
        KEEP_LOOP for (int own = threadIdx.x; own < (tile.plan.rows + 15) / 16 * BLOCKS; own += Tile::THREADS) {
            const int band = tile.first_row / 16 + own / BLOCKS, output = own % BLOCKS / (WIDTH / 8) * 8, col = own % (WIDTH / 8) * 8;
            const bool is_value = output >= INNER;
            const int head = output % INNER / SIZE;
            const bf16 *narrow = (is_value ? dy : queries) + output % INNER, *wide = (is_value ? mixed : d_queries) + head * WIDTH + col;
            Eight sums[8] = {}, bias = {};
            _Pragma("unroll 4") for (int row = 16 * band; row < min(16 * band + 16, end); row++) {
                const Eight left = Eight::load(narrow + (Word)row * INNER), right = Eight::load(wide + (Word)row * (HEADS * WIDTH));
                const float total = totals[(Word)row * LANES + head];
                UNROLL for (int r = 0; r < 8; r++) {
                    EACH_COLUMN(c) sums[r].at[c] = fmaf(left.at[r], right.at[c], sums[r].at[c]);
                    bias.at[r] = fmaf(left.at[r], total, bias.at[r]);
                }
            }
            const Word first = (Word)band * (2 * INNER) + output;
            UNROLL for (int r = 0; r < 8; r++) sums[r].store(d_weight + (first + r) * WIDTH + col);
            if (col == 0) (is_value ? bias : Eight{}).store(d_bias + first);
        }
    }
};
