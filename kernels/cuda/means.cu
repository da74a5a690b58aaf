// Divides each set's row by its number of points, and the gradient.
//   x, dx  [sets, COLS]  f32
//   y, dy  [sets, OUT]   f32: the means, then a copy of x if OUT is 2 COLS
// With CHANNELS, x is [CHANNELS, BLOCK], the count of all points and each channel's, which divides its block.
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh).
#pragma once
#include "tile.cuh"

template <int COLS, int CHANNELS, int BLOCK, class Tile>
DEVICE void divide_by_points(const Tile& tile, const float* x, int slab, typename Tile::Slab& values) {
    const int channel = 32 * slab / BLOCK;
    EACH_ROW(r) {
        const int set = tile.first_row + tile.row(r);
        const bool is_apart = channel < CHANNELS && tile.live(r);
        const float points = is_apart ? x[(Word)set * COLS + CHANNELS * BLOCK + 1 + channel] : tile.sets[set].rows - 1;
        const float share = fast_reciprocal(fmaxf(points, 1.0f));
        EACH_COLUMN(c) values.row[r].at[c] *= share;
    }
}

template <int COLS, int OUT, int CHANNELS, int BLOCK> struct Means {
    const float* x;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            auto values = tile.template load<COLS>(x, slab);
            if (OUT > COLS) tile.template store<OUT>(y, COLS / 32 + slab, values);
            divide_by_points<COLS, CHANNELS, BLOCK>(tile, x, slab, values);
            tile.template store<OUT>(y, slab, values);
        }
    }
};

template <int COLS, int OUT, int CHANNELS, int BLOCK, bool ACCUMULATE> struct MeansBackward {
    const float* x;
    const float* dy;
    float* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            auto gradient = tile.template load<OUT>(dy, slab);
            divide_by_points<COLS, CHANNELS, BLOCK>(tile, x, slab, gradient);
            if (OUT > COLS) tile.template add_from<OUT>(dy, COLS / 32 + slab, gradient);
            if (ACCUMULATE) tile.template add_from<COLS>(dx, slab, gradient);
            tile.template store<COLS>(dx, slab, gradient);
        }
    }
};
