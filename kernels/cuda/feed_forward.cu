// y = x + dropout(down(dropout(gelu(up(norm(x)))))), and the gradient of x.
//   x, y, dy, dx     [rows, width]   f32; the block is as wide as the row, and y may be x
//   d_down           [rows, width]   bf16: dy after dropout
//   hidden, slope    [rows, HIDDEN]  bf16; the backward stage turns slope into the gradient of up's output
// The hidden values pass through shared memory one panel at a time. Warp w owns slab w of that
// panel and of the result.
#pragma once
#include "gelu.cu"
#include "norm.cuh"
#include "product.cuh"

// through(operand first^T) second^T, for packed matrices [HIDDEN, width] and [width, HIDDEN].
// `through(slab, values, panel)` publishes its result.
template <class Tile, int HIDDEN, class Input, class Through>
DEVICE typename Tile::Slab two_products(const bf16* first, const bf16* second, Input input, Through through) {
    using Hidden = Panels<Tile, HIDDEN>;
    Feed<Tile, Tile::WIDTH, HIDDEN> widen;
    Feed<Tile, HIDDEN, Tile::WIDTH> narrow;
    widen.open(first, 0, 0);
    publish<Tile>(Tile::operand(0), input());
    typename Tile::Slab result = {};
    KEEP_LOOP for (int panel = 0;; panel++) {
        sync_block();  // operand 0 is there, and operand 1 is free
        typename Tile::Slab hidden = {};
        widen.multiply(Tile::operand(0), hidden);
        // A short tile has the registers to load weights during the activation, and needs to.
        if (Tile::BANDS == 1) narrow.open(second, panel, 0);
        if (Hidden::has_slab(panel)) through(Hidden::slab(panel), hidden, Tile::operand(1));
        if (Tile::BANDS > 1) narrow.open(second, panel, 0);
        sync_block();
        narrow.multiply(Tile::operand(1), result);
        if (panel + 1 == Hidden::COUNT) break;
        widen.open(first, 0, panel + 1);
    }
    return result;
}

template <int HIDDEN, bool SAVES, bool DROPOUT> struct FeedForward {
    Norm norm;
    const float* x;
    float* y;
    Word up, up_bias, down, down_bias, hidden_site, outer_site;
    bf16 *hidden, *slope;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const int own = tile.warp();
        const auto input = [&] { return Tile::pack(norm.of(tile, x)); };
        const auto activate = [&](int slab, typename Tile::Slab& sum, uint4* panel) {
            tile.add_bias(up_bias, slab, sum);
            typename Tile::Packed halves;
            Eight slopes;
            tile.template each_with_dropout<DROPOUT>(hidden_site, slab, [&](int r, int c, float factor) {
                const float2 gelu = gelu_and_slope(sum.row[r].at[c]);
                sum.row[r].at[c] = gelu.x * factor, slopes.at[c] = gelu.y * factor;
                if (c < 7) return;
                // Each row leaves at once, which frees its registers.
                halves.row[r] = sum.row[r].packed();
                if (r % 2) publish<Tile>(panel, r / 2, halves.row[r / 2 * 2], halves.row[r]);
                if (!SAVES || !tile.live(r)) return;
                slopes.store(tile.template place<HIDDEN>(slope, slab, r));
                *(uint4*)tile.template place<HIDDEN>(hidden, slab, r) = halves.row[r];
            });
        };
        auto sum = two_products<Tile, HIDDEN>(tile.packed + up, tile.packed + down, input, activate);
        tile.add_bias(down_bias, own, sum);
        // A fresh copy of the first row, or the addresses of these rows stay in registers all along.
        Tile late = tile;
        late.first_row = uniform(tile.first_row);
        late.template drop<DROPOUT>(outer_site, own, sum);
        late.template add_from<Tile::WIDTH>(x, own, sum);
        late.template store<Tile::WIDTH>(y, own, sum);
    }
};

template <int HIDDEN, bool DROPOUT> struct FeedBackward {
    NormGradient<bf16> norm;
    const float* dy;
    bf16 *d_down, *slope;
    float* dx;
    Word up, down, outer_site;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const int own = tile.warp();
        const auto input = [&] {
            auto gradient = tile.template load<Tile::WIDTH>(dy, own);
            tile.template drop<DROPOUT>(outer_site, own, gradient);
            const auto halves = Tile::pack(gradient);
            tile.template store<Tile::WIDTH>(d_down, own, halves);
            return halves;
        };
        const auto through_gelu = [&](int slab, typename Tile::Slab& gradient, uint4* panel) {
            auto halves = tile.template load_packed<HIDDEN>(slope, slab);
            EACH_ROW(r) {
                const Eight slopes = Eight::of(halves.row[r]);
                EACH_COLUMN(c) gradient.row[r].at[c] *= slopes.at[c];
                halves.row[r] = gradient.row[r].packed();
            }
            tile.template store<HIDDEN>(slope, slab, halves);
            publish<Tile>(panel, halves);
        };
        auto gradient = two_products<Tile, HIDDEN>(tile.transposed + down, tile.transposed + up, input, through_gelu);
        norm.pull_back(tile, norm.standardised(tile), gradient);
        tile.template add_from<Tile::WIDTH>(dx, own, gradient);
        tile.template store<Tile::WIDTH>(dx, own, gradient);
    }
};
