// y = dropout(gelu(x)), and the gradient of x.
//   x, dx, y, dy  [rows, COLS]  f32 or bf16
//   slope         [rows, COLS]  bf16: the derivative, dropout included
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh).
#pragma once
#include "tile.cuh"

// GELU and its derivative. The normal tail is Abramowitz and Stegun 7.1.25, good to 1.3e-5.
DEVICE float2 gelu_and_slope(float x) {
    const float bell = fast_exp2(x * x * (-0.5f * LOG2_E));
    const float t = fast_reciprocal(fmaf(fabsf(x), 0.33267253f, 1.0f));
    const float tail = fmaf(fmaf(0.3739278f, t, -0.0479399f), t, 0.1740121f) * t;
    const float below = 0.5f + copysignf(fmaf(-tail, bell, 0.5f), x);
    return make_float2(x * below, fmaf(x * 0.39894228f, bell, below));
}

template <int COLS, class X, class Y, bool SAVES, bool DROPOUT> struct Gelu {
    const X* x;
    Word site;
    bf16* slope;
    Y* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            auto values = tile.template load<COLS>(x, slab);
            Eight slopes;
            tile.template each_with_dropout<DROPOUT>(site, slab, [&](int r, int c, float factor) {
                const float2 gelu = gelu_and_slope(values.row[r].at[c]);
                values.row[r].at[c] = gelu.x * factor, slopes.at[c] = gelu.y * factor;
                if (c < 7 || !tile.live(r)) return;
                values.row[r].store(tile.template place<COLS>(y, slab, r));
                if (SAVES) slopes.store(tile.template place<COLS>(slope, slab, r));
            });
        }
    }
};

template <int COLS, class X, class Y, bool ACCUMULATE> struct GeluBackward {
    const Y* dy;
    const bf16* slope;
    X* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        KEEP_LOOP for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            auto gradient = tile.template load<COLS>(dy, slab);
            const auto slopes = tile.template load<COLS>(slope, slab);
            EACH_ROW(r) EACH_COLUMN(c) gradient.row[r].at[c] *= slopes.row[r].at[c];
            if (ACCUMULATE) tile.template add_from<COLS>(dx, slab, gradient);
            tile.template store<COLS>(dx, slab, gradient);
        }
    }
};
