// Layer normalisation as a stage of its own.
//   x, dx  [rows, width]  f32; the block is as wide as the row (tile.cuh)
//   y, dy  [rows, width]  f32 or bf16
//   bands  [rows / 16, 2, width]  the table's gradient, summed over each band that has a live row
#pragma once
#include "norm.cuh"

template <class Y> struct NormForward {
    Norm norm;
    const float* x;
    Y* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        tile.template store<Tile::WIDTH>(y, tile.warp(), norm.of<0>(tile, x));
    }
};

// Only the standardised rows. Each takes the first half of a row of f32, which may be that of x.
struct Standardise {
    Norm norm;
    const float* x;

    template <class Tile> DEVICE void run(const Tile& tile) const { norm.of<2>(tile, x); }
};

template <class Y, bool ACCUMULATE> struct NormBackward {
    NormGradient<float> norm;
    float* bands;
    const Y* dy;
    float* dx;

    // One step of summing across the lanes of a column: each of two lanes keeps half of the values.
    template <int KEPT> static DEVICE void fold(float (&values)[16], int lanes) {
        const bool upper = threadIdx.x & lanes;
        UNROLL for (int i = 0; i < KEPT; i++) {
            const float low = values[i], high = values[i + KEPT];
            values[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, lanes);
        }
    }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        auto gradient = tile.template load<Tile::WIDTH>(dy, tile.warp());
        const auto standard = norm.standardised(tile);
        float* own_sums = bands + (Word)(tile.first_row / 8 + tile.lane() / 16) * Tile::WIDTH + (tile.column(tile.warp()) + tile.lane() / 4 % 4 * 2);
        UNROLL for (int band = 0; band < Tile::BANDS; band++) {
            float sums[16] = {};
            UNROLL for (int r = 2 * band; r < 2 * band + 2; r++) {
                EACH_COLUMN(c) sums[c] = fmaf(gradient.row[r].at[c], standard.row[r].at[c], sums[c]), sums[8 + c] += gradient.row[r].at[c];
            }
            fold<8>(sums, 16), fold<4>(sums, 8), fold<2>(sums, 4);
            *(float2*)(own_sums + 2 * band * Tile::WIDTH) = make_float2(sums[0], sums[1]);
        }
        norm.pull_back(tile, standard, gradient);
        if (ACCUMULATE) tile.template add_from<Tile::WIDTH>(dx, tile.warp(), gradient);
        tile.template store<Tile::WIDTH>(dx, tile.warp(), gradient);
    }
};
