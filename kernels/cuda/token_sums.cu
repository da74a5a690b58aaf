// The sum of each set's rows but the first SKIPPED, and its gradient.
//   x, dx  [tokens, COLS]    f32 or bf16
//   dy     [sets, SUM_COLS]  f32; column COLS of a wider sum is the count, and the others are zeros
// With CHANNELS, a sum is [CHANNELS, COLS], then the count of all points, each channel's, and zeros.
// Forward, a block owns the pieces that start in it (pieces.cu), and its threads take the columns
// in turn. Backward, warp w owns slabs w, w + WARPS, ... of the tile.
#pragma once
#include "pieces.cu"

template <int COLS, class X, int SKIPPED, int CHANNELS, class Sums> struct TokenSums {
    static constexpr int COUNTS = CHANNELS ? CHANNELS * COLS : COLS;

    Sums pieces;
    const X* x;

    static DEVICE float widened(float value) { return value; }
    static DEVICE float widened(bf16 value) { return low_half(value); }

    template <class Tile> DEVICE void run(const Tile& tile) const {
        pieces.each(tile, [&](const SetPlan& set, int start, int end, float* sums) {
            const int first = max(start, SKIPPED);
            KEEP_LOOP for (int col = threadIdx.x; col < Sums::COLS; col += Tile::THREADS) {
                const auto value = [&](int place) { return widened(x[(Word)(set.first_row + place) * COLS + col % COLS]); };
                float sum = col == COUNTS ? end - first : 0;
                if constexpr (CHANNELS > 0) {
                    const unsigned channel = col < COUNTS ? col / COLS : col - COUNTS - 1;
                    const Point* points = *tile.points + set.first_point;
                    if (channel < CHANNELS) {
                        _Pragma("unroll 8") for (int place = first; place < end; place++) {
                            if (points[place - 1].channel == channel) sum += col < COUNTS ? value(place) : 1.0f;
                        }
                    }
                } else if (col < COLS) {
                    _Pragma("unroll 16") for (int place = first; place < end; place++) sum += value(place);
                }
                sums[col] = sum;
            }
        });
    }
};

template <int COLS, class X, int SKIPPED, int CHANNELS, int SUM_COLS, bool ACCUMULATE> struct TokenSumsBackward {
    const float* dy;
    X* dx;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        // The gradient of the sum that each row is in, if it is in one.
        const float* const* sources = tile.describe_tokens((const float*)nullptr, [&](int index, const SetPlan& set, int place) -> const float* {
            if (place < SKIPPED) return nullptr;
            const float* own = dy + (Word)index * SUM_COLS;
            if constexpr (CHANNELS > 0) {
                const unsigned channel = (*tile.points)[set.first_point + place - 1].channel;
                own = channel < CHANNELS ? own + channel * COLS : nullptr;
            }
            return own;
        });
        for (int slab = tile.warp(); slab < COLS / 32; slab += Tile::WARPS) {
            typename Tile::Slab gradient;
            EACH_ROW(r) {
                const float* source = sources[tile.row(r)];
                gradient.row[r] = source ? Eight::load(source + tile.column(slab)) : Eight{};
            }
            if (ACCUMULATE) tile.template add_from<COLS>(dx, slab, gradient);
            tile.template store<COLS>(dx, slab, gradient);
        }
    }
};
