// y = a + b, or a copy of a in y's type.
//   a, b, y  [rows, COLS]  b may be y
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh).
#pragma once
#include "tile.cuh"

template <int COLS, class A, class Y, bool ADDS> struct Sum {
    const A* a;
    const Y* b;
    Y* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            auto sum = tile.template load<COLS>(a, slab);
            if (ADDS) tile.template add_from<COLS>(b, slab, sum);
            tile.template store<COLS>(y, slab, sum);
        }
    }
};
