// The sums of each set's Fourier features, and its counts of points.
//   frequencies  [FREQUENCIES, 2]
//   a sum        [GROUPS, FEATURES], then the count of all points, each channel's, and zeros.
//                With LIFETIMES, each group's FEATURES are followed by their lifetime-weighted sums
// Grid row y is a run, and each warp owns one piece at a time (pieces.cu). Its lanes take the
// frequencies in turn, then the counts, and each goes through the piece's points in order.
// With a Summary (summary.cu) it sums in shared memory, and a set of one piece goes straight into that.
#pragma once
#include "pieces.cu"
#include "token.cuh"

struct NoSummary {
    static constexpr int DONE_ROWS = 0;
    Word spare;
};

template <int FREQUENCIES, int CHANNELS, bool APART, bool LIFETIMES, class Sums, class Summary> struct FourierSums {
    static constexpr int FEATURES = (2 * FREQUENCIES + 31) / 32 * 32, GROUPS = APART ? CHANNELS : 1;
    static constexpr int WARPS = 4, THREADS = 32 * WARPS, SHARED_BYTES = Summary::DONE_ROWS ? WARPS * Sums::COLS * 4 : 0;
    static constexpr int BLOCKS = LIFETIMES ? 2 : 1, COUNTS = GROUPS * BLOCKS * FEATURES;

    const RunPlan* runs;
    const TilePlan* tiles[2];
    const SetPlan* sets;
    const Point* const* all_points;
    const float* values;
    Word len;
    Sums pieces;
    Word frequencies, max_lifetime;
    Summary summary;

    DEVICE void add_features(const Point* points, int count, float2 frequency, float* sums) const {
        float cosines[BLOCKS] = {}, sines[BLOCKS] = {};
        int group = 0;
        const auto hand_in = [&] {
            UNROLL for (int block = 0; block < BLOCKS; block++) {
                const int at = (group * BLOCKS + block) * FEATURES;
                if (group < GROUPS) sums[at] += cosines[block], sums[at + 1] += sines[block];
                cosines[block] = sines[block] = 0.0f;
            }
        };
        _Pragma("unroll 4") for (int index = 0; index < count; index++) {
            const Point point = points[index];
            const int own = !APART ? 0 : point.channel < (Word)CHANNELS ? point.channel : GROUPS;
            if (own != group) hand_in(), group = own;
            const float angle = Token{point.birth, point.death}.angle(frequency.x, frequency.y);
            const float cosine = fast_cos(angle), sine = fast_sin(angle);
            cosines[0] += cosine, sines[0] += sine;
            if constexpr (LIFETIMES) {
                const float lifetime = fminf(fabsf(point.death - point.birth), __uint_as_float(max_lifetime));
                cosines[1] = fmaf(cosine, lifetime, cosines[1]), sines[1] = fmaf(sine, lifetime, sines[1]);
            }
        }
        hand_in();
    }

    // The points that the pieces before a row take. A summary's pieces share the set's further points evenly.
    DEVICE static unsigned points_before(const SetPlan& set, int place) {
        return max(place, 1) - 1 + (LIFETIMES ? unsigned((Word)set.further_points * place / set.rows) : 0u);
    }

    DEVICE void run() const {
        const RunPlan run = runs[blockIdx.y];
        const int lane = threadIdx.x % 32, warp = uniform(threadIdx.x / 32);
        const float* weights = values + len * run.run;
        pieces.each_of_warp(run, tiles[0], sets, blockIdx.x * WARPS + warp, gridDim.x * WARPS, [&](int index, const SetPlan& set, int start, int end) {
            float* sums = SHARED_BYTES ? (float*)shared_memory() + warp * Sums::COLS : pieces.sum(index, set, start);
            const unsigned first = points_before(set, start);
            const int count = points_before(set, end) - first;
            const Point* points = *all_points + set.first_point + first;
            KEEP_LOOP for (int j = lane; j < FEATURES / 2; j += 32) {
                KEEP_LOOP for (int at = 2 * j; at < COUNTS; at += FEATURES) sums[at] = sums[at + 1] = 0.0f;
                if (j < FREQUENCIES) add_features(points, count, ((const float2*)(weights + frequencies))[j], sums + 2 * j);
            }
            KEEP_LOOP for (int col = lane; col < Sums::COLS - COUNTS; col += 32) {
                int found = col == 0 ? count : 0;
                if (col > 0 && col <= CHANNELS) {
                    _Pragma("unroll 8") for (int own = 0; own < count; own++) found += points[own].channel == col - 1u;
                }
                sums[COUNTS + col] = found;
            }
            if constexpr (SHARED_BYTES > 0) {
                sync_warp();
                if (set.rows <= Summary::DONE_ROWS) summary.finish(sums, weights, tiles[SETS][index / TILE_ROWS].mask, index, index - run.first_row[SETS]);
                else for (int col = lane; col < Sums::COLS; col += 32) pieces.sum(index, set, start)[col] = sums[col];
                sync_warp();
            }
        });
    }
};
