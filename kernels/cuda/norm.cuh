// Layer normalisation of rows that are exactly one panel wide. Each function holds a barrier.
//   table    [2, width]          the gains, then the shifts
//   moments  [rows, 2]           mean and reciprocal deviation; null if they are not kept
//   bands    [rows / 16, 2, width]  the table's gradient, summed over each band that has a live row
#pragma once
#include "tile.cuh"

// Replaces each thread's two partial sums for a row by the means over the whole row.
template <class Tile> DEVICE void row_means(float2 (&sums)[2 * Tile::BANDS]) {
    float2* partial = Tile::template scratch<float2>();
    EACH_ROW(r) {
        const float2 sum = make_float2(quad_sum(sums[r].x), quad_sum(sums[r].y));
        if (Tile::lane() % 4 == 0) partial[Tile::warp() * Tile::ROWS + Tile::row(r)] = sum;
    }
    sync_block();
    EACH_ROW(r) {
        float2 total = partial[Tile::row(r)];
        UNROLL for (int warp = 1; warp < Tile::WARPS; warp++) {
            const float2 part = partial[warp * Tile::ROWS + Tile::row(r)];
            total.x += part.x, total.y += part.y;
        }
        sums[r] = make_float2(total.x * (1.0f / Tile::WIDTH), total.y * (1.0f / Tile::WIDTH));
    }
}

struct Norm {
    Word table;
    float2* moments;

    template <class Tile> DEVICE typename Tile::Slab of(const Tile& tile, const float* x) const {
        auto slab = tile.template load<Tile::WIDTH>(x, tile.warp());
        const Eight gain = tile.weights(table, tile.warp()), shift = tile.weights(table + Tile::WIDTH, tile.warp());
        const Word own_row = tile.first_row + tile.row(0);
        const float* origins = x + own_row * Tile::WIDTH;
        float2 means[2 * Tile::BANDS];
        EACH_ROW(r) {
            // Measured from the row's first value, the squares do not cancel when the mean is large.
            const float origin = tile.live(r) ? origins[8 * r * Tile::WIDTH] : 0.0f;
            means[r] = make_float2(0.0f, 0.0f);
            EACH_COLUMN(c) {
                const float value = slab.row[r].at[c] -= origin;
                means[r] = make_float2(means[r].x + value, fmaf(value, value, means[r].y));
            }
        }
        row_means<Tile>(means);
        EACH_ROW(r) {
            const float mean = means[r].x;
            const float scale = fast_rsqrt(fabsf(fmaf(-mean, mean, means[r].y)) + 1e-5f), offset = -mean * scale;
            if (moments && tile.column(tile.warp()) == 0 && tile.live(r))
                (moments + own_row)[8 * r] = make_float2(mean + origins[8 * r * Tile::WIDTH], scale);
            EACH_COLUMN(c) slab.row[r].at[c] = fmaf(fmaf(slab.row[r].at[c], scale, offset), gain.at[c], shift.at[c]);
        }
        return slab;
    }
};

struct NormGradient {
    const float* x;
    Word table;
    const float2* moments;
    float* bands;

    // One step of summing across the lanes of a column: each of two lanes keeps half of the values.
    template <int KEPT> static DEVICE void fold(float (&values)[16], int lanes) {
        const bool upper = threadIdx.x & lanes;
        UNROLL for (int i = 0; i < KEPT; i++) {
            const float low = values[i], high = values[i + KEPT];
            values[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, lanes);
        }
    }

    // Turns the gradient of the normalised rows into that of x.
    template <class Tile> DEVICE void pull_back(const Tile& tile, typename Tile::Slab& gradient) const {
        auto standard = tile.template load<Tile::WIDTH>(x, tile.warp());
        const Eight gain = tile.weights(table, tile.warp());
        const float2* own_moments = moments + (tile.first_row + tile.row(0));
        float* own_sums = bands + (Word)(tile.first_row / 8 + tile.lane() / 16) * Tile::WIDTH + (tile.column(tile.warp()) + tile.lane() / 4 % 4 * 2);
        float scale[2 * Tile::BANDS];
        float2 means[2 * Tile::BANDS];
        UNROLL for (int band = 0; band < Tile::BANDS; band++) {
            float sums[16] = {};
            UNROLL for (int r = 2 * band; r < 2 * band + 2; r++) {
                const float2 moment = tile.live(r) ? own_moments[8 * r] : make_float2(0.0f, 0.0f);
                scale[r] = moment.y;
                means[r] = make_float2(0.0f, 0.0f);
                EACH_COLUMN(c) {
                    float &z = standard.row[r].at[c], &dz = gradient.row[r].at[c];
                    z = (z - moment.x) * moment.y;
                    sums[c] = fmaf(dz, z, sums[c]), sums[8 + c] += dz;
                    dz *= gain.at[c];
                    means[r] = make_float2(means[r].x + dz, fmaf(dz, z, means[r].y));
                }
            }
            fold<8>(sums, 16), fold<4>(sums, 8), fold<2>(sums, 4);
            *(float2*)(own_sums + 2 * band * Tile::WIDTH) = make_float2(sums[0], sums[1]);
        }
        row_means<Tile>(means);
        EACH_ROW(r) {
            const float offset = -means[r].x * scale[r], slope = -means[r].y * scale[r];
            EACH_COLUMN(c) {
                float& dz = gradient.row[r].at[c];
                dz = fmaf(standard.row[r].at[c], slope, fmaf(dz, scale[r], offset));
            }
        }
    }
};
