// Gathers each set's points and turns them into tokens that are linear in the coordinates.
//   table   [WIDTH, kinds]  bias, CLS, channels; the last two columns take the birth and the death
//   tokens  [rows]          kept for the gradient
//   y       [rows, WIDTH]   f32
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh).
#pragma once
#include "kinds.cuh"

template <int WIDTH, bool CLS, bool COORDINATES> struct PointTokens {
    Kinds kinds;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const Token* own = kinds.gather(tile, CLS ? CLS_COLUMN : NO_COLUMN);
        for (int slab = tile.warp(); slab < WIDTH / 32; slab += Tile::WARPS) {
            typename Tile::Slab sum = {};
            kinds.add(tile, own, slab, sum);
            if (COORDINATES) EACH_COLUMN(c) {
                const float* slopes = tile.values + kinds.table + (tile.column(slab) + c + 1) * kinds.count - 2;
                EACH_ROW(r) sum.row[r].at[c] += fmaf(own[tile.row(r)].birth, slopes[0], own[tile.row(r)].death * slopes[1]);
            }
            tile.template store<WIDTH>(y, slab, sum);
        }
    }
};

// y [rows] is 0 for each set's first row, and 1 for the others.
struct PointMask {
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        tile.describe_tokens(0.0f, [&](int, const SetPlan& set, int place) { return y[set.first_row + place] = place > 0; });
    }
};
