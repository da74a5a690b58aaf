// The rows and the positions of tokens that the host has made: kernels/src/ops/sparse/mod.rs has the layout.
//   y  [tokens, COLS]  bf16 rows, or f32 positions
// Warp w owns slabs w, w + WARPS, ... of the tile (tile.cuh), except that one thread scatters each row.
#pragma once
#include "tile.cuh"

template <int COLS> struct Scatter {
    bf16* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) tile.template store<COLS>(y, slab, typename Tile::Packed{});
        sync_block();
        const Point* points = *tile.points;
        tile.describe_tokens(0, [&](int, const SetPlan& set, int place) {
            bf16* row = y + (Word)(set.first_row + place) * COLS;
            const Point* tokens = points + set.first_point;
            const unsigned last = place + 1 < set.rows ? tokens[place + 1].channel : 0;
            KEEP_LOOP for (unsigned back = min(tokens[place].channel, set.first_point); back > last; back--) {
                const Point entry = *(tokens - back);
                if (entry.channel < COLS) row[entry.channel] = pack_bf16(entry.birth, entry.birth);
            }
            return 0;
        });
    }
};

template <int COLS> struct Waves {
    static constexpr int QUARTER = COLS / 4;
    static constexpr float TURN = 6.283185307179586f, LOG2_LONGEST_PERIOD = 13.287712379549449f;

    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        const Point* points = *tile.points;
        const float2* positions = tile.describe_tokens(make_float2(0.0f, 0.0f), [&](int, const SetPlan& set, int place) {
            const Point token = points[(Word)set.first_point + place];
            return make_float2(token.birth, token.death);
        });
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            // A quarter is a multiple of eight columns, so this thread's lie in one.
            const int part = tile.column(slab) / QUARTER, first = tile.column(slab) % QUARTER;
            Eight rates;
            EACH_COLUMN(c) rates.at[c] = fast_exp2((first + c) * (-LOG2_LONGEST_PERIOD / QUARTER)) * (1.0f / TURN);
            EACH_ROW(r) {
                const float2 position = positions[tile.row(r)];
                Eight waves;
                EACH_COLUMN(c) {
                    const float turns = fmaf(part < 2 ? position.x : position.y, rates.at[c], part % 2 * 0.25f);
                    waves.at[c] = position.x == position.x ? fast_sin((turns - rintf(turns)) * TURN) : 0.0f;
                }
                if (tile.live(r)) waves.store(tile.template place<COLS>(y, slab, r));
            }
        }
    }
};
