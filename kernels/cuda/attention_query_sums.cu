// The queries' gradient of a set whose keys take several blocks. These add their parts as integers,
// which gives the same bits in any order.
//   sums   [long spans HEADS 128, HEAD]  for each set, head after head; a band is a RegisterTile, value by value
//   sizes  [long spans HEADS 128]        the sum of |dy| over a query's head
//   peaks  [long spans HEADS, 2]         the largest |k| and |v| of a span's head
// A query's probabilities add up to 1, so no part and no total passes 2 size max|k| max|v|. That
// bound is 2^30 units. Around the backward launch, block (span, head) opens and closes 128 queries.
#pragma once
#include "attention.cuh"

template <class Shape> struct QuerySums {
    static constexpr int HEAD = Shape::HEAD, SPAN_ROWS = 128, BLOCK_KEYS = 64 * Shape::BANDS;

    int* sums;
    float* sizes;
    float2* peaks;

    static DEVICE bool are_needed(const Span& span) { return span.rows > BLOCK_KEYS; }
    static DEVICE int spans_of(const Span& span) { return (span.rows + SPAN_ROWS - 1) / SPAN_ROWS; }
    // Unlike fmaxf, it keeps a NaN. Neither value is negative.
    static DEVICE float peak(float a, float b) { return __uint_as_float(max(__float_as_uint(a), __float_as_uint(b))); }

    static DEVICE float2 warp_peaks(float2 own) {
        UNROLL for (int lanes = 1; lanes < 32; lanes *= 2) own = make_float2(peak(own.x, shuffle_xor(own.x, lanes)), peak(own.y, shuffle_xor(own.y, lanes)));
        return own;
    }

    // Those of one head of a set. A set's spans are neighbours in their list.
    DEVICE QuerySums of(const Span& span, int index, int head) const {
        const Word first = (Word)(index - span.offset / SPAN_ROWS) * Shape::HEADS + head * spans_of(span);
        return {sums + first * SPAN_ROWS * HEAD, sizes + first * SPAN_ROWS, peaks + first};
    }

    // max|k| max|v| over the set. The whole warp must call it.
    DEVICE float reach(const Span& span) const {
        float2 own = make_float2(0.0f, 0.0f);
        KEEP_LOOP for (int i = threadIdx.x % 32; i < spans_of(span); i += 32) own = make_float2(peak(own.x, peaks[i].x), peak(own.y, peaks[i].y));
        own = warp_peaks(own);
        return own.x * own.y;
    }

    // The units of this lane's two rows of the band that starts at query `first`. None is too small to invert.
    DEVICE PerRow<1> units(int first, float reach) const {
        return PerRow<1>::of([&](int r) { return fmaf(sizes[first + threadIdx.x % 32 / 4 + 8 * r], reach, 1e-28f) * 0x1p-29f; });
    }

    // This lane's value (r, c) of that band, with c counted from `column`.
    DEVICE int* cell(int first, int column, int r, int c) const { return sums + (Word)first * HEAD + (16 * column + threadIdx.x % 32) + 32 * (2 * c + r); }
};

// Thread i measures row i of the span and finds its overlap (attention_backward.cu), and all zero its sums.
template <class Shape> struct Opening {
    using Sums = QuerySums<Shape>;
    static constexpr int THREADS = Sums::SPAN_ROWS, SHARED_BYTES = 4 * sizeof(float2), HEAD = Shape::HEAD;
    static_assert(THREADS == Shape::THREADS, "it shares a launch with short sets");

    template <class Combine> static DEVICE float over_row(Rows rows, Side side, int row, Combine combine) {
        float result = 0.0f;
        if (!side.live(row)) return result;
        UNROLL for (int first = 0; first < HEAD; first += 8) {
            const Eight values = Eight::load(rows.first + (Word)row * rows.pitch + first);
            UNROLL for (int c = 0; c < 8; c++) result = combine(result, __uint_as_float(__float_as_uint(values.at[c]) & 0x7fffffffu));
        }
        return result;
    }

    static DEVICE void run(const Shape& shape, const Sums& all, const bf16* y, const bf16* dy, float* overlaps) {
        const int index = blockIdx.x / Shape::HEADS, head = blockIdx.x % Shape::HEADS;
        const Span span = shape.long_spans[index];
        if (!span.present) return;
        const Side queries = shape.queries_of(span), keys = shape.keys_of(span);
        const int row = span.offset + threadIdx.x;
        float overlap = 0.0f;
        if (queries.live(row)) {
            const Word at = (Word)(queries.first_row + row) * Shape::HEADS + head;
            UNROLL for (int first = 0; first < HEAD; first += 8) overlap = Eight::load(y + at * HEAD + first).dot(Eight::load(dy + at * HEAD + first), overlap);
            overlaps[at] = overlap;
        }
        if (!Sums::are_needed(span)) return;
        const Sums own = all.of(span, index, head);
        // The integers lose a NaN among the probabilities. The overlap has it too, and hands it to the unit.
        own.sizes[row] = over_row(Shape::rows(dy, Shape::INNER, queries, 0, head), queries, row, [](float a, float b) { return a + b; }) + 0.0f * overlap;
        const int rows = min((queries.count - span.offset + 15) / 16 * 16, Sums::SPAN_ROWS);
        for (int i = threadIdx.x; i < rows * HEAD / 4; i += THREADS) ((uint4*)(own.sums + (Word)span.offset * HEAD))[i] = make_uint4(0, 0, 0, 0);

        const auto peak_of = [&](Rows rows) { return over_row(rows, keys, row, [](float a, float b) { return Sums::peak(a, b); }); };
        const float2 peaks = Sums::warp_peaks(make_float2(peak_of(shape.key_rows(keys, head)), peak_of(shape.value_rows(keys, head))));
        float2* of_warps = (float2*)shared_memory();
        if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = peaks;
        sync_block();
        const float2 of_span = Sums::warp_peaks(of_warps[threadIdx.x % 4]);
        if (threadIdx.x == 0) own.peaks[span.offset / Sums::SPAN_ROWS] = of_span;
    }
};

// Warp w turns band w of the span's sums into gradients.
template <class Shape> struct CloseQuerySums {
    using Sums = QuerySums<Shape>;
    static constexpr int THREADS = 2 * Sums::SPAN_ROWS, SHARED_BYTES = 0;

    Shape shape;
    Sums all;
    bf16* d_queries;

    DEVICE void run() const {
        const int index = blockIdx.x / Shape::HEADS, head = blockIdx.x % Shape::HEADS;
        const Span span = shape.long_spans[index];
        const int first = span.offset + threadIdx.x / 32 * 16;
        if (!Sums::are_needed(span) || first >= shape.queries_of(span).count) return;
        const Sums own = all.of(span, index, head);
        RegisterTile<1, Shape::HEAD> gradient;
        gradient.apply([&](float, int r, int c) { return (float)*own.cell(first, 0, r, c); });
        gradient.mul(own.units(first, own.reach(span)));
        shape.store_gradient(gradient, Shape::corner(d_queries, Shape::QUERY_PITCH, shape.queries_of(span), 0, head), Shape::QUERY_PITCH,
                             first, shape.queries_of(span), shape.scale * shape.kept_scale(span));
    }
};
