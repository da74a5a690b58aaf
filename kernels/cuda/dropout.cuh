// Dropout decisions: the twin of kernels/src/ops/dropout.rs, which explains them.
#pragma once
#include "ptx.cuh"

struct Mask {
    unsigned key, threshold;
    float scale;

    static DEVICE unsigned mix(unsigned x) {
        x = (x ^ (x >> 16)) * 0x7feb352du;
        x = (x ^ (x >> 15)) * 0x846ca68bu;
        return x ^ (x >> 16);
    }

    DEVICE Mask branch(unsigned index) const { return {mix(key ^ (index * 0x9e3779b9u)) + index, threshold, scale}; }
    DEVICE unsigned row(unsigned row) const { return mix(key + 2 * row) | 1; }
    DEVICE unsigned col(unsigned col) const { return mix(key + 2 * col + 1) | 1; }
    DEVICE bool keeps(unsigned row_factor, unsigned col_factor) const { return row_factor * col_factor >= threshold; }
};
