// Divides each set's row by its number of points, and the gradient.
//   x, dx  [sets, COLS]  f32
//   y, dy  [sets, OUT]   f32: the means, then a copy of x if OUT is 2 COLS
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh).
#pragma once
#include "tile.cuh"

template <class Tile> DEVICE void divide_by_points(const Tile& tile, typename Tile::Slab& values) {
    EACH_ROW(r) {
        const float share = fast_reciprocal(max(tile.sets[tile.first_row + tile.row(r)].rows - 1, 1));
        EACH_COLUMN(c) values.row[r].at[c] *= share;
    }
}

template <int COLS, int OUT> struct Means {
    const float* x;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            auto values = tile.template load<COLS>(x, slab);
            if (OUT > COLS) tile.template store<OUT>(y, COLS / 32 + slab, values);
            divide_by_points(tile, values);
            tile.template store<OUT>(y, slab, values);
        }
    }
};

template <int COLS, int OUT, bool ACCUMULATE> struct MeansBackward {
    const float* dy;
    float* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            auto gradient = tile.template load<OUT>(dy, slab);
            divide_by_points(tile, gradient);
            if (OUT > COLS) tile.template add_from<OUT>(dy, COLS / 32 + slab, gradient);
            if (ACCUMULATE) tile.template add_from<COLS>(dx, slab, gradient);
            tile.template store<COLS>(dx, slab, gradient);
        }
    }
};
