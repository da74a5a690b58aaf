// The folded readout's products with its projection, which meet each set once.
//   weight      [2, HEADS, SIZE, WIDTH]  the keys' half, then the values'; PART chooses one
//   norm        [2, WIDTH]               with NORM: the gain and the shift that the tokens still lack
//   x, y        [sets, HEADS, SIZE]      bf16
//   wide        [sets, HEADS, WIDTH]     bf16
//   totals      [sets, LANES]            as is their gradient
// These are stages of a chain (tile.cuh). The warps take the heads of `wide`, or the slabs of y, in turn.
// A patch of weights may span several heads, and those that a product does not want are taken as zeros.
#pragma once
#include "tile.cuh"
#include "warp_rows.cuh"

// wide[head] = gain (x[head] weight[head]). For the values, x is dy, and gives the totals' gradient too.
template <int HEADS, int SIZE, int WIDTH, int PART, int LANES, bool NORM> struct Fold {
    static constexpr int INNER = HEADS * SIZE;

    Word weight, bias, norm;
    const bf16* x;
    float* d_totals;
    bf16* wide;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int head = tile.warp(); head < HEADS; head += Tile::WARPS) {
            float d_total[2 * Tile::BANDS] = {};
            _Pragma("unroll 2") for (int out = 0; out < WIDTH / 32; out++) {
                typename Tile::Slab sum = {};
                const auto add = [&](int in) {
                    const bool is_own = tile.column(in) / SIZE == head;
                    const PackedPatch patch(tile.transposed + weight, (2 * out + PART) * (INNER / 32) + in, is_own);
                    const auto rows = tile.template load_packed<INNER>(x, in);
                    UNROLL for (int band = 0; band < Tile::BANDS; band++) patch.multiply(rows.row + 2 * band, sum.row + 2 * band);
                    if (PART == 1 && out == 0 && is_own) {
                        const Eight terms = tile.weights(bias + INNER, in);
                        EACH_ROW(r) d_total[r] = Eight::of(rows.row[r]).dot(terms, d_total[r]);
                    }
                };
                if (32 % SIZE == 0) add(head * SIZE / 32);
                else KEEP_LOOP for (int in = head * SIZE / 32; 32 * in < (head + 1) * SIZE; in++) add(in);
                if (NORM) {
                    const Eight gain = tile.weights(norm, out), shift = tile.weights(norm + WIDTH, out);
                    EACH_ROW(r) {
                        d_total[r] = sum.row[r].dot(shift, d_total[r]);
                        EACH_COLUMN(c) sum.row[r].at[c] *= gain.at[c];
                    }
                }
                tile.template store<HEADS * WIDTH>(wide, head * (WIDTH / 32) + out, sum);
            }
            if (PART == 0) continue;
            EACH_ROW(r) {
                const float total = quad_sum(d_total[r]);
                if (tile.live(r) && place_in_quad() == 0) d_totals[(Word)(tile.first_row + tile.row(r)) * LANES + head] = total;
            }
        }
    }
};

// y[head] = (gain wide[head] + totals[head] shift) weight[head]^T + totals[head] bias[head]. The keys' totals are zeros.
template <int HEADS, int SIZE, int WIDTH, int PART, int LANES, bool NORM> struct Unfold {
    static constexpr int INNER = HEADS * SIZE, SLABS = WIDTH / 32;

    Word weight, bias, norm;
    const bf16* wide;
    const float* totals;
    bf16* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const auto total_of = [&](int r, int head) { return PART == 1 && tile.live(r) ? totals[(Word)(tile.first_row + tile.row(r)) * LANES + head] : 0.0f; };
        KEEP_LOOP for (int out = tile.warp(); out < INNER / 32; out += Tile::WARPS) {
            typename Tile::Slab sum = {};
            const int first = 32 * out / SIZE * SLABS, end = ((32 * out + 31) / SIZE + 1) * SLABS, own_head = (32 * out + quad() / 2 * 8) / SIZE;
            // A block of over eight warps has too few registers for two patches.
            _Pragma("unroll Tile::WARPS > 8 ? 1 : 2") for (int in = first; in < end; in++) {
                const PackedPatch patch(tile.packed + weight, (PART * INNER / 32 + out) * SLABS + in % SLABS, in / SLABS == own_head);
                auto rows = tile.template load_packed<HEADS * WIDTH>(wide, in);
                if (NORM) {
                    const Eight gain = tile.weights(norm, in % SLABS), shift = tile.weights(norm + WIDTH, in % SLABS);
                    EACH_ROW(r) {
                        Eight row = Eight::of(rows.row[r]);
                        const float total = total_of(r, in / SLABS);
                        EACH_COLUMN(c) row.at[c] = PART == 1 ? fmaf(row.at[c], gain.at[c], total * shift.at[c]) : row.at[c] * gain.at[c];
                        rows.row[r] = row.packed();
                    }
                }
                UNROLL for (int band = 0; band < Tile::BANDS; band++) patch.multiply(rows.row + 2 * band, sum.row + 2 * band);
            }
            if (PART == 1) {
                const Eight terms = tile.weights(bias + INNER, out);
                EACH_ROW(r) {
                    const float total = total_of(r, tile.column(out) / SIZE);
                    EACH_COLUMN(c) sum.row[r].at[c] = fmaf(total, terms.at[c], sum.row[r].at[c]);
                }
            }
            tile.template store<INNER>(y, out, sum);
        }
    }
};
