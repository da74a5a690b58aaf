// What both directions of set attention share.
//   tokens    [rows, PARTS INNER]  bf16: queries, keys and values; keys and values, in a readout; or keys
//   queries   [rows, INNER]        [sets, INNER] in a readout; `tokens` again if they lie in it
//   values    [rows, INNER]        unless they lie in `tokens`
//   weights   [rows]               if WEIGHTED; a row whose weight is not above 0 is loaded as zeros
//   log_sums  [queries, HEADS]     log2 of the softmax's denominator, +inf for a query that gives zeros
//
// A team works on one head of one set. Each of its warps owns 16 BANDS rows of one side (queries or
// keys) in registers, while the other side streams through shared memory, STEP rows at a time, in
// two buffers. A long set's team is the block of four warps; a short set's team is a single warp.
#pragma once
#include "plan.cuh"
#include "register_tile.cuh"

#define EACH_BAND(band) UNROLL for (int band = 0; band < BANDS; band++)

// One head's columns of one set's rows.
struct Rows {
    const bf16* first;
    int pitch;
};

// The queries or the keys of a set.
struct Side {
    int first_row, count;
    const float* weights;  // null if all are 1

    DEVICE bool live(int row) const { return row < count && (!weights || weights[first_row + row] > 0.0f); }
    DEVICE float log_weight(int row) const { return !live(row) ? -infinity() : weights ? fast_log2(weights[first_row + row]) : 0.0f; }
};

// What the inner loop needs to know of a query or a key, besides its vectors.
struct Terms {
    float exponent;  // its term in the probabilities' log2
    unsigned factor;  // for the dropout
    float overlap;
};

// The terms of the rows that a warp owns, which are the rows of its scores.
template <int BANDS> struct OwnedTerms {
    PerRow<BANDS> exponent, overlap;
    PerRow<BANDS, unsigned> factor;

    DEVICE void set(int r, Terms terms) { exponent.at[r] = terms.exponent, overlap.at[r] = terms.overlap, factor.at[r] = terms.factor; }
};

// The terms of COLS streamed rows, which are the columns of the scores.
template <int COLS> struct StreamedTerms {
    PerColumn<COLS> exponent, overlap;
    PerColumn<COLS, unsigned> factor;
};

// The rows that a warp owns, in bf16, as the first factor of a product.
template <int HEAD, int BANDS> struct Fragments {
    unsigned at[BANDS][HEAD / 8][2];

    DEVICE Fragments(Rows rows, Side side, int first) {
        const int lane = threadIdx.x % 32;
        const unsigned* from = (const unsigned*)(rows.first + (Word)(first + lane / 4) * rows.pitch) + lane % 4;
        UNROLL for (int r = 0; r < 2 * BANDS; r++) {
            const bool live = side.live(first + lane / 4 + 8 * r);
            UNROLL for (int d = 0; d < HEAD / 8; d++) at[r / 2][d][r % 2] = live ? from[4 * r * rows.pitch + 4 * d] : 0;
        }
    }
};

// sums += a b, where `piece_of(row, piece)` gives eight values of one of the 16 rows of b, in shared memory.
template <int BANDS, int COLS, class Place> DEVICE void mix_16_rows(RegisterTile<BANDS, COLS>& sums, const unsigned (&a)[BANDS][4], Place piece_of) {
    const int lane = threadIdx.x % 32;
    const auto add = [&](int d, unsigned b0, unsigned b1) {
        EACH_BAND(band) mma_k16(sums.blocks[band][d], a[band][0], a[band][1], a[band][2], a[band][3], b0, b1);
    };
    UNROLL for (int d = 0; d + 1 < COLS / 8; d += 2) {
        unsigned b[4];
        ldmatrix_x4_trans(b, piece_of(lane % 16, d + lane / 16));
        add(d, b[0], b[1]), add(d + 1, b[2], b[3]);
    }
    if constexpr (COLS / 8 % 2) {
        unsigned b[2];
        ldmatrix_x2_trans(b, piece_of(lane % 16, COLS / 8 - 1));
        add(COLS / 8 - 1, b[0], b[1]);
    }
}

// STEP streamed rows of two matrices, in shared memory.
template <int HEAD, int STEP> struct Buffer {
    // An odd number of 16-byte pieces to a row keeps ldmatrix free of bank conflicts.
    static constexpr int PITCH = (HEAD / 8 | 1) * 16, BYTES = STEP * (2 * PITCH + 12);
    char* base;

    DEVICE char* row(int matrix, int row) const { return base + (matrix * STEP + row) * PITCH; }
    // For each pair of rows: both exponents, then both factors.
    DEVICE uint4* pairs() const { return (uint4*)(base + 2 * STEP * PITCH); }
    DEVICE float* overlaps() const { return (float*)(pairs() + STEP / 2); }

    template <bool OVERLAPS> DEVICE void put(int row, Terms terms) const {
        unsigned* pair = (unsigned*)(pairs() + row / 2) + row % 2;
        pair[0] = __float_as_uint(terms.exponent), pair[2] = terms.factor;
        if (OVERLAPS) overlaps()[row] = terms.overlap;
    }

    // Of rows first..first+COLS. What the caller leaves unused is never loaded.
    template <int COLS> DEVICE StreamedTerms<COLS> terms(int first) const {
        StreamedTerms<COLS> terms;
        UNROLL for (int c = 0; c < COLS / 4; c += 2) {
            const unsigned own = (first + 4 * c) / 2 + threadIdx.x % 4;
            const uint4 pair = pairs()[own];
            const float2 overlap = ((const float2*)overlaps())[own];
            terms.exponent.at[c] = __uint_as_float(pair.x), terms.exponent.at[c + 1] = __uint_as_float(pair.y);
            terms.factor.at[c] = pair.z, terms.factor.at[c + 1] = pair.w;
            terms.overlap.at[c] = overlap.x, terms.overlap.at[c + 1] = overlap.y;
        }
        return terms;
    }

    // own (rows first..first+COLS of the matrix)^T
    template <int COLS, int BANDS> DEVICE RegisterTile<BANDS, COLS> score(const Fragments<HEAD, BANDS>& own, int matrix, int first) const {
        const int lane = threadIdx.x % 32;
        RegisterTile<BANDS, COLS> scores;
        UNROLL for (int block = 0; block < COLS / 8; block += 2, first += 16) {
            UNROLL for (int d = 0; d + 1 < HEAD / 8; d += 2) {
                unsigned b[4];
                ldmatrix_x4(b, row(matrix, first + lane % 8 + lane / 16 * 8) + (d + lane / 8 % 2) * 16);
                EACH_BAND(band) {
                    const auto& a = own.at[band];
                    UNROLL for (int j = 0; j < 2; j++) mma_k16(scores.blocks[band][block + j], a[d][0], a[d][1], a[d + 1][0], a[d + 1][1], b[2 * j], b[2 * j + 1]);
                }
            }
            if constexpr (HEAD / 8 % 2) {
                constexpr int d = HEAD / 8 - 1;
                unsigned b[2];
                ldmatrix_x2(b, row(matrix, first + lane % 16) + d * 16);
                EACH_BAND(band) {
                    UNROLL for (int j = 0; j < 2; j++) mma_k8(scores.blocks[band][block + j], own.at[band][d][0], own.at[band][d][1], b[j]);
                }
            }
        }
        return scores;
    }

    // sums += shares (rows first..first+COLS of the matrix)
    template <int COLS, int BANDS> DEVICE void mix(RegisterTile<BANDS, HEAD>& sums, const RegisterTile<BANDS, COLS>& shares, int matrix, int first) const {
        UNROLL for (int block = 0; block < COLS / 8; block += 2, first += 16) {
            unsigned a[BANDS][4];
            EACH_BAND(band) {
                UNROLL for (int i = 0; i < 4; i++) a[band][i] = shares.packed(2 * band + i % 2, block + i / 2);
            }
            mix_16_rows(sums, a, [&](int own, int piece) { return row(matrix, first + own) + piece * 16; });
        }
    }
};

template <int HEAD, int WARPS, int STEP_> struct Team {
    static constexpr int STEP = STEP_, THREADS = 32 * WARPS;
    using Rowset = Buffer<HEAD, STEP>;

    Span span;
    int index;  // of the span, in its list
    int head;
    int first;  // the first row that this warp owns, within the set

    static DEVICE int member() { return threadIdx.x % THREADS; }
    static DEVICE Rowset buffer(int step) { return {shared_memory() + (threadIdx.x / THREADS * 2 + step % 2) * Rowset::BYTES}; }

    // Starts the copy of a step's rows, and returns what `describe` says of this thread's row.
    template <class Describe> static DEVICE Terms request(int step, Rows a, Rows b, Side side, Describe describe) {
        // LANES threads share a row, so that all of a thread's copies lie at fixed distances.
        constexpr int PIECES = HEAD / 8, LANES = PIECES % 8 == 0 ? 8 : PIECES % 4 == 0 ? 4 : PIECES % 2 == 0 ? 2 : 1;
        const int own_row = member() / LANES, own_piece = member() % LANES, first = step * STEP + own_row;
        char* to = buffer(step).row(0, own_row) + 16 * own_piece;
        const bf16 *from_a = a.first + ((Word)first * a.pitch + 8 * own_piece), *from_b = b.first + ((Word)first * b.pitch + 8 * own_piece);
        UNROLL for (int row = 0; row < STEP; row += THREADS / LANES) {
            if (THREADS / LANES > STEP && own_row >= STEP) break;
            const bool live = side.live(first + row);
            UNROLL for (int piece = 0; piece < PIECES; piece += LANES) {
                cp_async_16(to + row * Rowset::PITCH + 16 * piece, from_a + row * a.pitch + 8 * piece, live);
                cp_async_16(to + (STEP + row) * Rowset::PITCH + 16 * piece, from_b + row * b.pitch + 8 * piece, live);
            }
        }
        cp_async_commit();
        return member() < STEP ? describe(step * STEP + member()) : Terms{};
    }

    // Calls `use(buffer, live rows in it)` for each step of a side, with the next one on its way.
    // Only queries that stream past in the backward pass have OVERLAPS.
    template <bool OVERLAPS, class Describe, class Use> static DEVICE void stream(Rows a, Rows b, Side side, Describe describe, Use use) {
        if (side.count == 0) return;
        Terms terms = request(0, a, b, side, describe);
        KEEP_LOOP for (int step = 0; step * STEP < side.count; step++) {
            if (member() < STEP) buffer(step).template put<OVERLAPS>(member(), terms);
            cp_async_wait<0>();
            if (WARPS == 1) sync_warp();
            else sync_block();
            if ((step + 1) * STEP < side.count) terms = request(step + 1, a, b, side, describe);
            use(buffer(step), side.count - step * STEP);
        }
    }
};

// A step of 0 leaves out the code for that kind of set.
template <int HEAD_, int HEADS_, int PARTS, bool WEIGHTED_, bool DROPOUT_, int BANDS_, int SHORT_STEP, int LONG_STEP_>
struct AttentionShape {
    static constexpr int HEAD = HEAD_, HEADS = HEADS_, BANDS = BANDS_, INNER = HEADS * HEAD, THREADS = 128;
    static constexpr bool WEIGHTED = WEIGHTED_, DROPOUT = DROPOUT_, READOUT = PARTS == 2, APART = PARTS == 1;
    static constexpr int QUERY_PITCH = PARTS == 3 ? 3 * INNER : INNER, TOKEN_PITCH = PARTS * INNER;
    static constexpr int KEY_COLUMN = PARTS == 3 ? INNER : 0, VALUE_COLUMN = TOKEN_PITCH - INNER;
    static constexpr int LONG_STEP = LONG_STEP_, SPAN_TEAMS = 2 / BANDS * HEADS;
    // The buffers of one team.
    static constexpr int SHORT_BYTES = 2 * Buffer<HEAD, SHORT_STEP>::BYTES, LONG_BYTES = 2 * Buffer<HEAD, LONG_STEP>::BYTES;

    const Span *short_spans, *long_spans;
    Word short_count, long_blocks;
    const bf16 *queries, *tokens, *values;
    const float* weights;
    float* log_sums;
    float scale;
    unsigned site;

    DEVICE Side keys_of(const Span& span) const {
        if (WEIGHTED) return {span.first_row, span.rows, weights};
        return {span.first_row, span.rows, nullptr};
    }
    DEVICE Side queries_of(const Span& span) const { return READOUT ? Side{span.set, 1, nullptr} : keys_of(span); }
    DEVICE Mask mask_of(const Span& span, int head) const { return span.mask.branch(site).branch(head); }
    static DEVICE float kept_scale(const Span& span) { return DROPOUT ? span.mask.scale : 1.0f; }

    template <class T> static DEVICE T* corner(T* tensor, int pitch, Side side, int column, int head) {
        return tensor + (Word)side.first_row * pitch + (column + head * HEAD);
    }
    static DEVICE Rows rows(const bf16* tensor, int pitch, Side side, int column, int head) {
        return {corner(tensor, pitch, side, column, head), pitch};
    }

    DEVICE Rows key_rows(Side keys, int head) const { return rows(tokens, TOKEN_PITCH, keys, KEY_COLUMN, head); }
    // A value in `tokens` lies at a fixed distance from its key, and so needs no address of its own.
    DEVICE Rows value_rows(Side keys, int head) const { return rows(APART ? values : tokens, TOKEN_PITCH, keys, VALUE_COLUMN, head); }

    // Stores `factor` times a warp's rows, from row `first` of a side whose head starts at `corner`.
    template <int OWNED, int COLS> static DEVICE void store_gradient(const RegisterTile<OWNED, COLS>& gradient, bf16* corner, int pitch, int first, Side side, float factor) {
        const int row = first + threadIdx.x % 32 / 4;
        UNROLL for (int r = 0; r < 2 * OWNED; r++) gradient.store_row(r, corner + (Word)row * pitch + 8 * r * pitch, 8 * r < side.count - row, factor);
    }

    template <bool OWNS_KEYS> DEVICE bool has_rows(const Span& span, int first) const {
        return span.present && first < (OWNS_KEYS ? keys_of(span) : queries_of(span)).count;
    }

    // These call `kernel.work(team)` if the team with this number has rows of the side that it owns.
    template <bool OWNS_KEYS, class Kernel> DEVICE void long_team(int team, const Kernel& kernel) const {
        if constexpr (LONG_STEP > 0) {
            const int index = team / SPAN_TEAMS, warp = uniform(threadIdx.x / 32);
            const Span span = long_spans[index];
            const int first = span.offset + team % SPAN_TEAMS / HEADS * 64 * BANDS;
            if (has_rows<OWNS_KEYS>(span, first)) kernel.template work<OWNS_KEYS>(Team<HEAD, 4, LONG_STEP>{span, index, team % HEADS, first + warp * 16 * BANDS});
        }
    }

    // As a stage of a chain: the block's warps take turns at the teams of its short sets.
    template <class Tile, class Work> static DEVICE void each_team(const Tile& tile, Work work) {
        static_assert(Tile::SHARED_BYTES >= Tile::WARPS * SHORT_BYTES, "the chain has no room for the buffers");
        const int first = uniform(tile.whole_sets->first_span) * SPAN_TEAMS, end = first + uniform(tile.whole_sets->spans) * SPAN_TEAMS;
        KEEP_LOOP for (int team = first + uniform(Tile::warp()); team < end; team += Tile::WARPS) work(team), sync_warp();
    }

    template <bool OWNS_KEYS, class Kernel> DEVICE void short_team(int team, const Kernel& kernel) const {
        if constexpr (SHORT_STEP > 0) {
            const int index = team / SPAN_TEAMS;
            if (index >= short_count) return;
            const Span span = short_spans[index];
            const int first = span.offset + team % SPAN_TEAMS / HEADS * 16 * BANDS;
            if (has_rows<OWNS_KEYS>(span, first)) kernel.template work<OWNS_KEYS>(Team<HEAD, 1, SHORT_STEP>{span, index, team % HEADS, first});
        }
    }
};
