// y = a + b, or a copy of a in y's type.
//   a, b, y  [rows, COLS]  b may be y; the rows of a lie PITCH values apart
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh). If COLS is not whole slabs, the
// block's threads take the values in turn.
#pragma once
#include "tile.cuh"

template <int COLS, class A, class Y, bool ADDS, int PITCH = COLS> struct Sum {
    const A* a;
    const Y* b;
    Y* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        if constexpr (COLS % 32 == 0) {
            for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
                auto sum = tile.template load<PITCH>(a, slab);
                if (ADDS) tile.template add_from<COLS>(b, slab, sum);
                tile.template store<COLS>(y, slab, sum);
            }
        } else {
            static_assert(PITCH == COLS, "only whole slabs may lie apart");
            const Word first = (Word)tile.first_row * COLS, end = first + (Word)tile.plan.rows * COLS;
            for (Word at = first + threadIdx.x; at < end; at += Tile::THREADS) put(y[at], get(a[at]) + (ADDS ? get(b[at]) : 0.0f));
        }
    }

    static DEVICE float get(float value) { return value; }
    static DEVICE float get(bf16 value) { return low_half(value); }
    static DEVICE void put(float& to, float value) { to = value; }
    static DEVICE void put(bf16& to, float value) { to = (bf16)pack_bf16(value, 0.0f); }
};
