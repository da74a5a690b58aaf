// Gathers each set's points and turns them into tokens.
//   frequencies  [FREQUENCIES, 2]
//   weight       [WIDTH, features]  columns 2j and 2j + 1 take the cosine and sine of frequency j
//   y            [rows, WIDTH]      f32
// If the points are GIVEN as a tensor, `TokensOf` has made their tokens.
// Warp w computes slab w of each panel of features as fragments, and owns slab w of each panel of y.
#pragma once
#include "kinds.cuh"
#include "product.cuh"

// points [rows, 2] to tokens [rows]. One thread owns one row.
struct TokensOf {
    const float2* points;
    Token* tokens;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        for (int own = threadIdx.x; own < tile.plan.rows; own += Tile::THREADS) {
            const float2 point = points[tile.first_row + own];
            tokens[tile.first_row + own] = {point.x, point.y, 1.0f, NO_COLUMN};
        }
    }
};

template <int FREQUENCIES, int WIDTH, bool GIVEN> struct Embed {
    static constexpr int FEATURES = (2 * FREQUENCIES + 31) / 32 * 32;

    Word frequencies, weight;
    Kinds kinds;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const auto given = [&](int, const SetPlan& set, int place) { return kinds.tokens[set.first_row + place]; };
        const Token* own = GIVEN ? tile.describe_tokens(Token{0.0f, 0.0f, 0.0f, NO_COLUMN}, given) : kinds.gather(tile, CLS_COLUMN);
        const auto features = [&](int slab, bool) {
            const Eight pairs = tile.weights(frequencies, slab);
            typename Tile::Packed halves;
            EACH_ROW(r) halves.row[r] = own[tile.row(r)].template features<FREQUENCIES>(pairs, tile.column(slab));
            return halves;
        };
        product<FEATURES, WIDTH>(tile, tile.packed + weight, features, [&](int slab, typename Tile::Slab& sum) {
            kinds.add(tile, own, slab, sum);
            tile.template store<WIDTH>(y, slab, sum);
        });
    }
};
