// The records of a step's plan: the twins of kernels/src/ops/plan.rs, which explains each field.
#pragma once
#include "dropout.cuh"

// Every field of a kernel's struct takes 64 bits, so that the host needs no layout rules.
typedef unsigned long long Word;

constexpr int TILE_ROWS = 64;
constexpr int SETS = 1;  // the index of the sets' rows; the tokens' is 0

struct RunPlan {
    int run, first_row[2], rows[2];
    float rate, decay, clip, corrections[2];
    Mask attention_mask;
};

struct alignas(16) TilePlan {
    int run, row_in_run, rows, first_set;
    Mask mask;
    float smoothing;
};

// The twin of `SetTile` in kernels/src/ops/cuda/set_tiles.rs.
struct SetTile {
    TilePlan plan;
    int first_row, first_span, spans, unused;
};

struct SetPlan {
    int first_row, rows;
    unsigned first_point, further_points;
    int label;
    float share;
};

// The twin of `Span` in kernels/src/ops/cuda/spans.rs.
struct alignas(16) Span {
    int present, first_row, rows, offset, set;
    Mask mask;
};

struct Point {
    float birth, death;
    unsigned channel;
};
