// y = x + dropout(down(dropout(gelu(up(norm(x)))))), and the gradient of x.
//   x, y, dy, dx  [rows, width]   f32; the block is as wide as the row, and y may be x
//   d_down        [rows, width]   bf16: dy after dropout
//   hidden, d_up  [rows, HIDDEN]  bf16: the input of down, and the gradient of up's output
// The hidden values pass through shared memory one panel at a time. Warp w owns slab w of that
// panel and of the result. The backward stage makes them again from the norm's standardised rows.
#pragma once
#include "gelu.cu"
#include "norm.cuh"
#include "product.cuh"

// Makes each panel of hidden values, and multiplies it by a packed [width, HIDDEN] matrix.
// `begin()` publishes the inputs. `make(feed, panel, open_last)` publishes a panel as operand 1; it
// gets a feed that is open on the packed [HIDDEN, width] matrix `first`, and calls `open_last` once.
template <int HIDDEN, class Tile, class Begin, class Make>
DEVICE typename Tile::Slab through_hidden(const Tile& tile, const bf16* first, const bf16* last, Begin begin, Make make) {
    Feed<Tile, Tile::WIDTH, HIDDEN> widen(tile);
    Feed<Tile, HIDDEN, Tile::WIDTH> narrow(tile);
    widen.open(first, 0, 0);
    begin();
    typename Tile::Slab result = {};
    KEEP_LOOP for (int panel = 0;; panel++) {
        sync_block();  // the inputs are there, and operand 1 is free
        // A short tile has the registers to load weights during the activation, and needs to.
        make(widen, panel, [&] { if (Tile::BANDS == 1) narrow.open(last, panel, 0); });
        if (Tile::BANDS > 1) narrow.open(last, panel, 0);
        sync_block();
        narrow.multiply(Tile::operand(1), result);
        if (panel + 1 == Panels<Tile, HIDDEN>::COUNT) break;
        widen.open(first, 0, panel + 1);
    }
    return result;
}

// Turns a slab of up's product into hidden values, and publishes `use(r, their slopes)` as operand 1.
// Each row leaves as soon as it is ready, which frees its registers.
template <bool DROPOUT, class Tile, class Use>
DEVICE void activate(const Tile& tile, Word bias, Word site, int slab, typename Tile::Slab& sum, Use use) {
    tile.add_bias(bias, slab, sum);
    Eight slopes;
    uint4 top;
    tile.template each_with_dropout<DROPOUT>(site, slab, [&](int r, int c, float factor) {
        const float2 gelu = gelu_and_slope(sum.row[r].at[c]);
        sum.row[r].at[c] = gelu.x * factor, slopes.at[c] = gelu.y * factor;
        if (c == 7 && r % 2 == 0) top = use(r, slopes);
        if (c == 7 && r % 2 == 1) publish<Tile>(Tile::operand(1), r / 2, top, use(r, slopes));
    });
}

template <int HIDDEN, bool DROPOUT> struct FeedForward {
    Norm norm;
    const float* x;
    float* y;
    Word up, up_bias, down, down_bias, hidden_site, outer_site;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        using Hidden = Panels<Tile, HIDDEN>;
        const int own = tile.warp();
        const auto begin = [&] { publish<Tile>(Tile::operand(0), Tile::pack(norm.of(tile, x))); };
        auto sum = through_hidden<HIDDEN>(tile, tile.packed + up, tile.packed + down, begin, [&](auto& feed, int panel, auto open_last) {
            typename Tile::Slab raised = {};
            feed.multiply(Tile::operand(0), raised);
            open_last();
            if (Hidden::has_slab(panel)) activate<DROPOUT>(tile, up_bias, hidden_site, Hidden::slab(panel), raised, [&](int r, Eight&) { return raised.row[r].packed(); });
        });
        tile.add_bias(down_bias, own, sum);
        const Tile late = tile.afresh();
        late.template drop<DROPOUT>(outer_site, own, sum);
        late.template add_from<Tile::WIDTH>(x, own, sum);
        late.template store<Tile::WIDTH>(y, own, sum);
    }
};

template <int HIDDEN, bool DROPOUT> struct FeedBackward {
    NormGradient<bf16> norm;
    const float* dy;
    bf16 *d_down, *hidden, *d_up;
    float* dx;
    Word up, up_bias, down, hidden_site, outer_site;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        static_assert(Tile::SHARED_BYTES >= 3 * Tile::OPERAND_BYTES, "the chain has no room for a third panel");
        using Hidden = Panels<Tile, HIDDEN>;
        const int own = tile.warp();
        const auto begin = [&] {
            publish<Tile>(Tile::operand(2), Tile::pack(norm.result(tile)));
            auto gradient = tile.template load<Tile::WIDTH>(dy, own);
            tile.template drop<DROPOUT>(outer_site, own, gradient);
            const auto halves = Tile::pack(gradient);
            tile.template store<Tile::WIDTH>(d_down, own, halves);
            publish<Tile>(Tile::operand(0), halves);
        };
        auto gradient = through_hidden<HIDDEN>(tile, tile.transposed + down, tile.transposed + up, begin, [&](auto& feed, int panel, auto open_last) {
            if (!Hidden::has_slab(panel)) return open_last();
            // The hidden values' gradient waits in this thread's own places of the panel that it will publish.
            uint4* waiting = Tile::operand(1) + own * Tile::BANDS * 64 + Tile::lane();
            typename Tile::Slab sum;
            // As a loop, the two products cannot be interleaved, for which there are too few registers.
            KEEP_LOOP for (int which = 0; which <= 2; which += 2) {
                sum = {};
                feed.multiply(Tile::operand(which), sum);
                if (which == 2) continue;
                feed.open(tile.packed + up, 0, panel);
                EACH_ROW(r) waiting[32 * r] = sum.row[r].packed();
            }
            open_last();
            const int slab = Hidden::slab(panel);
            activate<DROPOUT>(tile, up_bias, hidden_site, slab, sum, [&](int r, Eight& slopes) {
                const Eight upstream = Eight::of(waiting[32 * r]);
                EACH_COLUMN(c) slopes.at[c] *= upstream.at[c];
                const uint4 row = slopes.packed();
                if (tile.live(r)) sum.row[r].store(tile.template place<HIDDEN>(hidden, slab, r)), *(uint4*)tile.template place<HIDDEN>(d_up, slab, r) = row;
                return row;
            });
        });
        const Tile late = tile.afresh();
        norm.pull_back(late, norm.standardised(late), gradient);
        late.template add_from<Tile::WIDTH>(dx, own, gradient);
        late.template store<Tile::WIDTH>(dx, own, gradient);
    }
};
