// y = residual + dropout(norm(x) weight^T + bias), and the gradient of x.
//   x, dx           [rows, IN]   f32 or bf16; with NORM the block is IN wide
//   operand         [rows, IN]   bf16, a copy of x; null if it is not kept
//   y, residual, dy [rows, OUT]  y may be residual
//   d_product       [rows, OUT]  bf16, dy after dropout; dy itself if that is the same
// Warp w owns slab w of each panel of the result (product.cuh).
#pragma once
#include "norm.cuh"
#include "product.cuh"

template <int IN, int OUT, class X, class Y, bool NORM, bool DROPOUT, bool RESIDUAL> struct LinearForward {
    Norm norm;
    const X* x;
    bf16* operand;
    Word weight, bias, site;
    const float* residual;
    Y* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const auto input = [&](int slab, bool first_time) {
            typename Tile::Packed halves;
            if constexpr (NORM) halves = Tile::pack(norm.of(tile, x));
            else halves = tile.template load_packed<IN>(x, slab);
            if (!NORM && sizeof(X) == 4 && operand && first_time) tile.template store<IN>(operand, slab, halves);
            return halves;
        };
        product<IN, OUT>(tile, tile.packed + weight, input, [&](int slab, typename Tile::Slab& sum) {
            tile.add_bias(bias, slab, sum);
            tile.template drop<DROPOUT>(site, slab, sum);
            if (RESIDUAL) tile.template add_from<OUT>(residual, slab, sum);
            tile.template store<OUT>(y, slab, sum);
        });
    }
};

template <int IN, int OUT, class X, class Y, bool NORM, bool DROPOUT, bool ACCUMULATE> struct LinearBackward {
    NormGradient<bf16> norm;
    const Y* dy;
    Word site;
    bf16* d_product;
    Word weight;
    X* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const auto input = [&](int slab, bool first_time) {
            // dx may be dy, so only the first time reads dy.
            if (!first_time || (sizeof(Y) == 2 && !DROPOUT)) return tile.template load_packed<OUT>(d_product, slab);
            auto gradient = tile.template load<OUT>(dy, slab);
            tile.template drop<DROPOUT>(site, slab, gradient);
            const auto halves = Tile::pack(gradient);
            tile.template store<OUT>(d_product, slab, halves);
            return halves;
        };
        product<OUT, IN>(tile, tile.transposed + weight, input, [&](int slab, typename Tile::Slab& gradient) {
            if constexpr (NORM) norm.pull_back(tile, norm.standardised(tile), gradient);
            if (ACCUMULATE) tile.template add_from<IN>(dx, slab, gradient);
            tile.template store<IN>(dx, slab, gradient);
        });
    }
};
