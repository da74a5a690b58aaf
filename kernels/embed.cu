// Gathers each set's points and turns them into tokens.
//   frequencies  [FREQUENCIES, 2]
//   weight       [WIDTH, features]  columns 2j and 2j + 1 take the cosine and sine of frequency j
//   table        [WIDTH, kinds]     bias, CLS, channels
//   tokens       [rows]             kept for the gradient
//   y            [rows, WIDTH]      f32
// Warp w computes slab w of each panel of features as fragments, and owns slab w of each panel of y.
#pragma once
#include "product.cuh"
#include "token.cuh"

template <int FREQUENCIES, int WIDTH> struct Embed {
    static constexpr int FEATURES = (2 * FREQUENCIES + 31) / 32 * 32;

    Word frequencies, weight, table, kinds, channels;
    Token* tokens;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const Point* points = *tile.points;
        const Token* own = tile.describe_tokens(Token{0.0f, 0.0f, 0.0f, NO_COLUMN}, [&](int, const SetPlan& set, int place) {
            Token token = {0.0f, 0.0f, 0.0f, CLS_COLUMN};
            if (place > 0) {
                const Point point = points[(Word)set.first_point + place - 1];
                token = {point.birth, point.death, 1.0f, point.channel < channels ? FIRST_CHANNEL_COLUMN + point.channel : NO_COLUMN};
            }
            return tokens[set.first_row + place] = token;
        });

        const auto features = [&](int slab, bool) {
            const Eight pairs = tile.weights(frequencies, slab);
            typename Tile::Packed halves;
            EACH_ROW(r) {
                const Token token = own[tile.row(r)];
                unsigned waves[4];
                UNROLL for (int j = 0; j < 4; j++) {
                    const float angle = token.angle(pairs.at[2 * j], pairs.at[2 * j + 1]);
                    const bool exists = FEATURES == 2 * FREQUENCIES || tile.column(slab) / 2 + j < FREQUENCIES;
                    const unsigned wave = pack_bf16(fast_cos(angle), fast_sin(angle));
                    waves[j] = exists && token.is_point != 0.0f ? wave : 0;
                }
                halves.row[r] = make_uint4(waves[0], waves[1], waves[2], waves[3]);
            }
            return halves;
        };
        product<Tile, FEATURES, WIDTH>(tile.packed + weight, features, [&](int slab, typename Tile::Slab& sum) {
            const float* rows = tile.values + table + tile.column(slab) * kinds;
            const int pitch = kinds;
            EACH_ROW(r) {
                const Token token = own[tile.row(r)];
                EACH_COLUMN(c) {
                    const float extra = token.column == NO_COLUMN ? 0.0f : rows[c * pitch + token.column];
                    sum.row[r].at[c] += fmaf(token.is_point, rows[c * pitch + BIAS_COLUMN], extra);
                }
            }
            tile.template store<WIDTH>(y, slab, sum);
        });
    }
};
