// Gathers a tile's points, and adds the learned vectors that depend on a token's kind alone.
//   table   [width, count]  bias, CLS, channels
//   tokens  [rows]          kept for the gradient
#pragma once
#include "tile.cuh"
#include "token.cuh"

struct Kinds {
    Word table, count, channels;
    Token* tokens;

    // The tile's tokens, in its scratch. `first` is the column of each set's first row.
    template <class Tile> DEVICE const Token* gather(const Tile& tile, unsigned first) const {
        const Point* points = *tile.points;
        return tile.describe_tokens(Token{0.0f, 0.0f, 0.0f, NO_COLUMN}, [&](int, const SetPlan& set, int place) {
            const Token token = place > 0 ? Token::of(points[(Word)set.first_point + place - 1], channels) : Token{0.0f, 0.0f, 0.0f, first};
            return tokens[set.first_row + place] = token;
        });
    }

    template <class Tile> DEVICE void add(const Tile& tile, const Token* own, int slab, typename Tile::Slab& sum) const {
        const float* rows = tile.values + table + tile.column(slab) * count;
        const int pitch = count;
        EACH_ROW(r) {
            const Token token = own[tile.row(r)];
            EACH_COLUMN(c) {
                const float extra = token.column == NO_COLUMN ? 0.0f : rows[c * pitch + token.column];
                sum.row[r].at[c] += fmaf(token.is_point, rows[c * pitch + BIAS_COLUMN], extra);
            }
        }
    }
};
