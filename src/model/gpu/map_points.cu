#line 2 "map_points.cu"
// Applies a coordinate map to diagrams that are already on the GPU: the twin of `Prepared` in
// src/diagram/prepare/preparation.rs.
//   points, channels  [count]
//   offsets           [diagrams + 1]  not trusted
//   maps              [span, 2]       for each channel's finite and essential points
//   mapped            [count]         a diagram's kept points, in order, from its own offset on
//   sizes             [diagrams]
// Block d owns diagram d. Thread t takes point t of each THREADS, and finds its place by counting
// the kept points before it.
#include "numeric.cuh"
#include "plan.cuh"

// The twin of `FlatMap` in src/diagram/prepare/flat_map.rs.
struct FlatMap {
    double power_origin, power_unit, exponent, origin, unit;
    unsigned first_quantile, quantiles, channel, is_present;

    DEVICE double of(double value, const double* all_quantiles) const {
        if (exponent != 0.0) {
            const double share = (value - power_origin) / power_unit;
            const double size = pow(share < 0.0 ? -share : share, exponent);
            value = (share < 0.0 ? -1.0 : 1.0) * (size < 1.7976931348623157e308 ? size : 1.7976931348623157e308);
        }
        const double place = (value - origin) / unit;
        if (quantiles == 0 || !(place >= 0.0 && place < 1.0)) return place;
        const double* own = all_quantiles + first_quantile;
        unsigned below = 0, above = quantiles - 1;
        while (above - below > 1) {
            const unsigned middle = (below + above) / 2;
            if (own[middle] <= place) below = middle;
            else above = middle;
        }
        return (place + (below + (place - own[below]) / (own[above] - own[below])) / (quantiles - 1)) / 2.0;
    }
};

// The twin of `Size` in src/model/gpu/input.rs, which words the faults.
struct Size {
    unsigned first, kept, fault, point;
};

struct MapPoints {
    static constexpr int THREADS = 128;  // each has a word of shared memory
    enum Fate : unsigned { LEFT_OUT, KEPT, NOT_A_POINT, UNSEEN_CHANNEL, BAD_OFFSETS, OVER_CAP };

    const double* points;
    const unsigned short* channels;
    const Word* offsets;
    Word count;
    Point* mapped;
    Size* sizes;
    const FlatMap* maps;
    const double* quantiles;
    Word span, keeps_diagonal;
    Word caps[2];  // on a channel's finite and essential points
    double limit;

    DEVICE Fate convert(Word index, Point& point) const {
        const double birth = points[2 * index], death = points[2 * index + 1];
        if (birth - birth != 0.0 || death != death) return NOT_A_POINT;
        if (birth == death && !keeps_diagonal) return LEFT_OUT;
        const bool is_essential = death - death != 0.0;
        const FlatMap* map = maps + 2 * channels[index] + is_essential;
        if (channels[index] >= span || !map->is_present) return is_essential ? LEFT_OUT : UNSEEN_CHANNEL;
        const auto coordinate = [&](double value) {
            value = map->of(value, quantiles);
            return float(value < -limit ? -limit : value > limit ? limit : value);
        };
        point = {coordinate(birth), coordinate(is_essential ? birth : death), map->channel};
        return KEPT;
    }

    // Counts the block's kept points and notes its first fault. Returns this thread's place.
    DEVICE unsigned tally(Fate fate, unsigned first_point, Size& size) const {
        unsigned* fates = (unsigned*)shared_memory();
        fates[threadIdx.x] = fate;
        sync_block();
        unsigned place = 0;
        for (unsigned other = 0; other < THREADS; other++) {
            if (other == threadIdx.x) place = size.kept;
            size.kept += fates[other] == KEPT;
            if (fates[other] > KEPT && !size.fault) size.fault = fates[other], size.point = first_point + other;
        }
        sync_block();
        return place;
    }

    DEVICE void run() const {
        const Word first = offsets[blockIdx.x], end = offsets[blockIdx.x + 1];
        Size size = {unsigned(first), 0, first <= end && end <= count ? 0u : BAD_OFFSETS, 0};
        for (Word top = first; top < end && !size.fault; top += THREADS) {
            Point point;
            const Fate fate = top + threadIdx.x < end ? convert(top + threadIdx.x, point) : LEFT_OUT;
            const unsigned place = tally(fate, unsigned(top - first), size);
            if (fate == KEPT) mapped[first + place] = point;
        }
        sync_block();
        for (unsigned top = 0; top < 2 * span && size.kept > caps[0] && !size.fault; top += THREADS) {
            const unsigned map = top + threadIdx.x;
            unsigned found = 0;
            if (map < 2 * span && maps[map].is_present) {
                for (unsigned place = 0; place < size.kept; place++) found += mapped[first + place].channel == maps[map].channel;
            }
            tally(found > (map % 2 ? caps[1] : caps[0]) ? OVER_CAP : LEFT_OUT, top, size);
        }
        if (threadIdx.x == 0) sizes[blockIdx.x] = size;
    }
};

extern "C" __global__ void __launch_bounds__(MapPoints::THREADS) ppe_MapPoints(const __grid_constant__ MapPoints kernel) { kernel.run(); }
