// Layer normalisation as a stage of its own.
//   x, y, dy, dx  [rows, width]  f32; the block is as wide as the row (tile.cuh)
#pragma once
#include "norm.cuh"

struct NormForward {
    Norm norm;
    const float* x;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        tile.template store<Tile::WIDTH>(y, tile.warp(), norm.of(tile, x));
    }
};

template <bool ACCUMULATE> struct NormBackward {
    NormGradient norm;
    const float* dy;
    float* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        auto gradient = tile.template load<Tile::WIDTH>(dy, tile.warp());
        norm.pull_back(tile, gradient);
        if (ACCUMULATE) tile.template add_from<Tile::WIDTH>(dx, tile.warp(), gradient);
        tile.template store<Tile::WIDTH>(dx, tile.warp(), gradient);
    }
};
