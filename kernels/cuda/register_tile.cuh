// A matrix that one warp holds in registers, laid out as the results of mma are.
//
// It has 16 BANDS rows and COLS columns. Lane 4g + t holds rows g, g + 8, ... and, of every eight
// columns, 2t and 2t + 1. Here `r` and `c` count a lane's own rows and columns.
#pragma once
#include "dropout.cuh"
#include "numeric.cuh"

// One value for each of a lane's rows. As an operand of a tile it repeats along the row.
template <int BANDS, class T = float> struct PerRow {
    T at[2 * BANDS];

    template <class Value> static DEVICE PerRow of(Value value) {
        PerRow values;
        UNROLL for (int r = 0; r < 2 * BANDS; r++) values.at[r] = value(r);
        return values;
    }

    static DEVICE PerRow all(T value) { return of([&](int) { return value; }); }

    DEVICE T operator()(int r, int) const { return at[r]; }
};

// One value for each of a lane's columns. As an operand of a tile it repeats down the column.
template <int COLS, class T = float> struct PerColumn {
    T at[COLS / 4];

    DEVICE T operator()(int, int c) const { return at[c]; }
};

template <int BANDS, int COLS> struct RegisterTile {
    using RowValues = PerRow<BANDS>;

    // [band][eight columns][the four results of one mma]
    float blocks[BANDS][COLS / 8][4] = {};

    DEVICE float& operator()(int r, int c) { return blocks[r / 2][c / 2][r % 2 * 2 + c % 2]; }
    DEVICE float operator()(int r, int c) const { return blocks[r / 2][c / 2][r % 2 * 2 + c % 2]; }

    // Row r of an 8 x 8 block in bf16, as mma takes it and memory holds it.
    DEVICE unsigned packed(int r, int block, float factor = 1.0f) const {
        return pack_bf16(blocks[r / 2][block][r % 2 * 2] * factor, blocks[r / 2][block][r % 2 * 2 + 1] * factor);
    }

    // Replaces each value x by `change(x, r, c)`.
    template <class Change> DEVICE void apply(Change change) {
        UNROLL for (int block = 0; block < COLS / 8; block++) {
            UNROLL for (int r = 0; r < 2 * BANDS; r++) {
                UNROLL for (int c = 2 * block; c < 2 * block + 2; c++) (*this)(r, c) = change((*this)(r, c), r, c);
            }
        }
    }

    template <int COUNT> DEVICE RegisterTile<BANDS, COUNT> columns(int first) const {
        RegisterTile<BANDS, COUNT> part;
        part.apply([&](float, int r, int c) { return (*this)(r, first / 4 + c); });
        return part;
    }

    // An operand is a tile, a PerRow or a PerColumn.
    template <class Operand> DEVICE void add(const Operand& terms) { apply([&](float x, int r, int c) { return x + terms(r, c); }); }
    template <class Operand> DEVICE void mul(const Operand& factors) { apply([&](float x, int r, int c) { return x * factors(r, c); }); }

    template <class Factors, class Terms> DEVICE void mul_add(const Factors& factors, const Terms& terms) {
        apply([&](float x, int r, int c) { return fmaf(x, factors(r, c), terms(r, c)); });
    }

    DEVICE void mul_row(int r, float factor) {
        UNROLL for (int c = 0; c < COLS / 4; c++) (*this)(r, c) *= factor;
    }

    DEVICE void exp2() { apply([](float x, int, int) { return fast_exp2(x); }); }

    // Zeroes what the dropout drops, given the factors of both sides. It does not scale the rest.
    template <class A, class B> DEVICE void drop(const Mask& mask, const A& a, const B& b) {
        apply([&](float x, int r, int c) { return mask.keeps(a(r, c), b(r, c)) ? x : 0.0f; });
    }

    // The largest of `largest` and the whole of row r. The whole warp must call it.
    DEVICE float row_max(int r, float largest) const {
        UNROLL for (int c = 0; c < COLS / 4; c++) largest = fmaxf(largest, (*this)(r, c));
        return quad_max(largest);
    }

    // `start` plus this lane's part of each row. `quad_sum` completes it, once for many tiles.
    DEVICE RowValues partial_row_sum(const RowValues& start) const {
        return RowValues::of([&](int r) {
            float sum = start.at[r];
            UNROLL for (int c = 0; c < COLS / 4; c++) sum += (*this)(r, c);
            return sum;
        });
    }

    // Adds each whole row, as it is in bf16, to every column of `sums`. The whole warp must call it.
    DEVICE void add_rounded_rows(RegisterTile<BANDS, 8>& sums) const {
        UNROLL for (int r = 0; r < 2 * BANDS; r += 2) {
            UNROLL for (int block = 0; block < COLS / 8; block += 2)
                mma_k16(sums.blocks[r / 2][0], packed(r, block), packed(r + 1, block), packed(r, block + 1), packed(r + 1, block + 1), TWO_ONES, TWO_ONES);
        }
    }

    // Stores row r times `factor` in bf16. The whole warp must call it.
    DEVICE void store_row(int r, bf16* row, bool exists, float factor) const {
        const int t = threadIdx.x % 4;
        // Neighbouring lanes swap pairs, so that a row's four lanes fill a whole 32-byte sector.
        UNROLL for (int block = 0; block + 1 < COLS / 8; block += 2) {
            const unsigned left = packed(r, block, factor), right = packed(r, block + 1, factor);
            const unsigned other = __float_as_uint(shuffle_xor(__uint_as_float(t % 2 ? left : right), 1));
            if (exists) ((uint2*)row)[2 * block + t % 2 * 2 + t / 2] = t % 2 ? make_uint2(other, right) : make_uint2(left, other);
        }
        if (COLS / 8 % 2 && exists) ((unsigned*)row)[COLS / 2 - 4 + t] = packed(r, COLS / 8 - 1, factor);
    }
};
