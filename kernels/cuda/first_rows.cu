// Copies each set's first token to the set's row, and the gradient back.
//   x, dx  [tokens, COLS]  f32
//   y, dy  [sets, COLS]    f32
// A block of token rows owns the sets that start in it. Warp w owns slabs w, w + WARPS, ...
#pragma once
#include "tile.cuh"

// Calls `visit(token's offset, set's offset or -1)` for each eight values of this thread's live rows.
template <int COLS, class Tile, class Visit> DEVICE void each_token(const Tile& tile, Visit visit) {
    const int* starts = tile.describe_tokens(-1, [](int set, const SetPlan&, int place) { return place == 0 ? set : -1; });
    for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
        EACH_ROW(r) {
            const long long set = starts[tile.row(r)], token = tile.first_row + tile.row(r);
            if (tile.live(r)) visit(token * COLS + tile.column(slab), set < 0 ? -1 : set * COLS + tile.column(slab));
        }
    }
}

template <int COLS> struct FirstRows {
    const float* x;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        each_token<COLS>(tile, [&](long long token, long long set) {
            if (set >= 0) Eight::load(x + token).store(y + set);
        });
    }
};

template <int COLS, bool ACCUMULATE> struct FirstRowsBackward {
    const float* dy;
    float* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        each_token<COLS>(tile, [&](long long token, long long set) {
            if (ACCUMULATE && set < 0) return;
            Eight gradient = set < 0 ? Eight{} : Eight::load(dy + set);
            if (ACCUMULATE) gradient += Eight::load(dx + token);
            gradient.store(dx + token);
        });
    }
};
