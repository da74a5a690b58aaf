// Each set's loss times its share of the run's mean, and the gradient.
//   x, dx    [sets, cols]     f32; columns from `outputs` on are padding, and get zeros
//   targets  [sets, outputs]  for the losses of each column by itself; NaN is a gap, which adds nothing
//   y, dy    [sets]           a null dy stands for ones
// Four lanes own a row, and take every fourth column.
#pragma once
#include "tile.cuh"

struct LossRow {
    const float *x, *targets;
    int outputs;  // 0 for a spare row, whose lanes still take part in the shuffles
    int label;
    float smoothing;
};

#define OWN_COLUMNS(c, count) for (int c = threadIdx.x % 4; c < (count); c += 4)

struct CrossEntropy {
    LossRow row;
    float largest, log_sum;

    DEVICE CrossEntropy(const LossRow& row) : row(row), largest(-infinity()) {
        OWN_COLUMNS(c, row.outputs) largest = fmaxf(largest, row.x[c]);
        largest = quad_max(largest);
        float sum = 0.0f;
        OWN_COLUMNS(c, row.outputs) sum += fast_exp2((row.x[c] - largest) * LOG2_E);
        log_sum = fast_log2(quad_sum(sum)) * LN_2;
    }

    DEVICE float target(int c) const { return row.smoothing / row.outputs + (c == row.label ? 1.0f - row.smoothing : 0.0f); }
    DEVICE float surprise(int c) const { return log_sum - (row.x[c] - largest); }
    DEVICE float term(int c) const { return target(c) * surprise(c); }
    DEVICE float slope(int c) const { return fast_exp2(-surprise(c) * LOG2_E) - target(c); }
};

DEVICE bool is_gap(float target) { return target != target; }

struct BinaryCrossEntropy {
    LossRow row;

    DEVICE BinaryCrossEntropy(const LossRow& row) : row(row) {}
    DEVICE float target(int c) const { return row.smoothing / 2.0f + (1.0f - row.smoothing) * row.targets[c]; }
    // The odds of the less likely answer, which cannot overflow.
    DEVICE float odds(int c) const { return fast_exp2(-fmaxf(row.x[c], -row.x[c]) * LOG2_E); }
    DEVICE float share(int c, float value) const { return is_gap(row.targets[c]) ? 0.0f : value / row.outputs; }
    DEVICE float term(int c) const { return share(c, fmaxf(row.x[c], 0.0f) - target(c) * row.x[c] + fast_log2(1.0f + odds(c)) * LN_2); }
    DEVICE float slope(int c) const { return share(c, (row.x[c] < 0.0f ? odds(c) : 1.0f) * fast_reciprocal(1.0f + odds(c)) - target(c)); }
};

struct SquaredError {
    LossRow row;

    DEVICE SquaredError(const LossRow& row) : row(row) {}
    DEVICE float error(int c) const { return is_gap(row.targets[c]) ? 0.0f : row.x[c] - row.targets[c]; }
    DEVICE float term(int c) const { return error(c) * error(c) / row.outputs; }
    DEVICE float slope(int c) const { return 2.0f * error(c) / row.outputs; }
};

template <class Kind> struct Loss {
    const float* x;
    Word cols, outputs;
    const float* targets;

    // Calls `use(loss, row, share)` with whole warps.
    template <class Tile, class Use> DEVICE void each_row(const Tile& tile, Use use) const {
        for (int r = tile.warp(); 8 * r < tile.plan.rows; r += Tile::WARPS) {
            const Word row = tile.first_row + tile.row(r);
            const SetPlan set = tile.sets[row];
            const int live_outputs = tile.live(r) ? outputs : 0;
            use(Kind({x + row * cols, targets + row * outputs, live_outputs, set.label, tile.plan.smoothing}), row, set.share);
        }
    }
};

template <class Kind> struct LossForward {
    Loss<Kind> loss;
    float* y;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        loss.each_row(tile, [&](const Kind& own, Word row, float share) {
            float sum = 0.0f;
            OWN_COLUMNS(c, own.row.outputs) sum += own.term(c);
            sum = quad_sum(sum);
            if (own.row.outputs > 0 && threadIdx.x % 4 == 0) y[row] = sum * share;
        });
    }
};

template <class Kind> struct LossBackward {
    Loss<Kind> loss;
    const float* dy;
    float* dx;
    Word accumulate;

    template <class Tile> DEVICE void run(const Tile& tile) const {
        loss.each_row(tile, [&](const Kind& own, Word row, float share) {
            if (own.row.outputs == 0) return;
            const float factor = dy ? share * dy[row] : share;
            float* to = dx + row * loss.cols;
            OWN_COLUMNS(c, (int)loss.cols) to[c] = (accumulate ? to[c] : 0.0f) + (c < own.row.outputs ? factor * own.slope(c) : 0.0f);
        });
    }
};
