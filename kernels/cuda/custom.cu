// Calls a custom op's `forward` or `backward`, which follow this file, for each set.
//   reads   the op's operands; going backward, also its output and that output's gradient
//   writes  its output; going backward, each operand's gradient. All are zeroed first
// Block s owns set s: its rows of each tensor of tokens, and row s of each tensor of sets.
#pragma once
#include "numeric.cuh"
#include "plan.cuh"

// The twins of kernels/src/ops/custom/view.rs.
template <class Value> struct ViewOf {
    Value* values;
    int rows, cols;

    DEVICE Value& operator()(int row, int col) const { return values[(Word)row * cols + col]; }
};
using View = ViewOf<const float>;
using ViewMut = ViewOf<float>;

struct BlockSet {
    SetPlan plan;
    const float* weights;  // its run's
};

// The three kinds of place. `span` is how many values the set has there, with any padding.
template <int COLS> struct TokenRows {
    static DEVICE ViewMut of(Word address, const BlockSet& set) { return {(float*)address + (Word)set.plan.first_row * COLS, set.plan.rows, COLS}; }
    static DEVICE Word span(const BlockSet& set) { return (Word)set.plan.rows * COLS; }
};

template <int ROWS, int COLS, int PITCH> struct SetRow {
    static DEVICE ViewMut of(Word address, const BlockSet&) { return {(float*)address + (Word)blockIdx.x * PITCH, ROWS, COLS}; }
    static DEVICE Word span(const BlockSet&) { return PITCH; }
};

template <int ROWS, int COLS> struct RunWeights {
    static DEVICE ViewMut of(Word offset, const BlockSet& set) { return {(float*)set.weights + offset, ROWS, COLS}; }
};

template <class... Each> struct Places {
    static constexpr int COUNT = sizeof...(Each);
    Word fields[COUNT];

    template <class Value> DEVICE void find(const BlockSet& set, ViewOf<Value> (&views)[COUNT]) const {
        int index = 0;
        const auto add = [&](ViewMut view) { views[index++] = {view.values, view.rows, view.cols}; };
        (add(Each::of(fields[index], set)), ...);
    }

    DEVICE void zero(const BlockSet& set, int threads) const {
        int index = 0;
        const auto fill = [&](ViewMut view, Word span) {
            for (Word at = threadIdx.x; at < span; at += threads) view.values[at] = 0.0f;
            index++;
        };
        (fill(Each::of(fields[index], set), Each::span(set)), ...);
    }
};

template <int THREADS_, int SHARED_BYTES_, bool BACKWARD, class Reads, class Writes> struct EachSet {
    static constexpr int THREADS = THREADS_, SHARED_BYTES = SHARED_BYTES_;

    const TilePlan* tiles;  // of the sets
    const SetPlan* sets;
    const float* values;
    Word len;
    Reads reads;
    Writes writes;

    DEVICE void run() const {
        const TilePlan tile = tiles[blockIdx.x / TILE_ROWS];
        if (blockIdx.x % TILE_ROWS >= tile.rows) return;
        const BlockSet set = {sets[blockIdx.x], values + len * tile.run};
        View read[Reads::COUNT];
        ViewMut written[Writes::COUNT];
        reads.find(set, read);
        writes.find(set, written);
        writes.zero(set, THREADS);
        sync_block();
        if constexpr (BACKWARD) backward(read, read[Reads::COUNT - 2], read[Reads::COUNT - 1], written);
        else forward(read, written[0]);
    }
};
