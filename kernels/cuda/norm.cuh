// Layer normalisation of rows that are exactly one panel wide. Each function holds a barrier.
//   table     [2, width]     the gains, then the shifts
//   standard  [rows, width]  bf16, the rows before their gain and shift; null if they are not kept
//   moments   [rows, 2]      mean and reciprocal deviation, or with `standard` only the second; likewise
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
    float* moments;
    bf16* standard;

    // The rows of `standard` lie SPACING widths apart. With 0 there is no such tensor.
    template <int SPACING = 1, class Tile> DEVICE typename Tile::Slab of(const Tile& tile, const float* x) const {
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
            if (moments && tile.column(tile.warp()) == 0 && tile.live(r)) {
                if (SPACING > 0) (moments + own_row)[8 * r] = scale;
                else ((float2*)moments + own_row)[8 * r] = make_float2(mean + origins[8 * r * Tile::WIDTH], scale);
            }
            EACH_COLUMN(c) slab.row[r].at[c] = fmaf(slab.row[r].at[c], scale, offset);
            if (SPACING > 0 && standard && tile.live(r)) slab.row[r].store(tile.template place<SPACING * Tile::WIDTH>(standard, tile.warp(), r));
            EACH_COLUMN(c) slab.row[r].at[c] = fmaf(slab.row[r].at[c], gain.at[c], shift.at[c]);
        }
        return slab;
    }
};

// X is the type in which the forward pass left the rows: f32 as they came, or bf16 and standardised.
template <class X> struct NormGradient {
    static constexpr int MOMENTS = sizeof(X) == 4 ? 2 : 1;

    const X* x;
    Word table;
    const float* moments;

    template <class Tile> DEVICE typename Tile::Slab standardised(const Tile& tile) const {
        auto rows = tile.template load<Tile::WIDTH>(x, tile.warp());
        if constexpr (sizeof(X) == 4) {
            EACH_ROW(r) {
                const float mean = moment(tile, r, 0), scale = moment(tile, r, 1);
                EACH_COLUMN(c) rows.row[r].at[c] = (rows.row[r].at[c] - mean) * scale;
            }
        }
        return rows;
    }

    template <class Tile> DEVICE typename Tile::Slab result(const Tile& tile) const {
        auto rows = standardised(tile);
        const Eight gain = tile.weights(table, tile.warp()), shift = tile.weights(table + Tile::WIDTH, tile.warp());
        EACH_ROW(r) EACH_COLUMN(c) rows.row[r].at[c] = fmaf(rows.row[r].at[c], gain.at[c], shift.at[c]);
        return rows;
    }

    template <class Tile> DEVICE float moment(const Tile& tile, int r, int which) const {
        return tile.live(r) ? (moments + (Word)(tile.first_row + tile.row(0)) * MOMENTS)[8 * r * MOMENTS + which] : 0.0f;
    }

    // Turns the gradient of the normalised rows into that of x.
    template <class Tile> DEVICE void pull_back(const Tile& tile, const typename Tile::Slab& standard, typename Tile::Slab& gradient) const {
        const Eight gain = tile.weights(table, tile.warp());
        float scale[2 * Tile::BANDS];
        float2 means[2 * Tile::BANDS];
        EACH_ROW(r) {
            scale[r] = moment(tile, r, MOMENTS - 1);
            means[r] = make_float2(0.0f, 0.0f);
            EACH_COLUMN(c) {
                const float dz = gradient.row[r].at[c] *= gain.at[c];
                means[r] = make_float2(means[r].x + dz, fmaf(dz, standard.row[r].at[c], means[r].y));
            }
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
