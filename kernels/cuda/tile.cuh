// One block's rows in a chain of stages, and the slabs that its warps hold of them.
//
// A block owns 16 BANDS rows of one run. Warp w owns slab w, columns 32w..32w+32, of each panel of
// 32 WARPS columns. Lane 4g + t holds columns 8t..8t+8 of rows g, g + 8, ... of its slab, so that
// every load and store moves 16 bytes. The packed weights are permuted to match (patch.cuh).
// Rows past the live ones are loaded as zeros and never stored.
#pragma once
#include "numeric.cuh"
#include "plan.cuh"

#define EACH_ROW(r) UNROLL for (int r = 0; r < 2 * Tile::BANDS; r++)
#define EACH_COLUMN(c) UNROLL for (int c = 0; c < 8; c++)

template <int WARPS_, int BANDS_, int PREFETCH_, int LEAST_BYTES> struct Tile {
    static constexpr int WARPS = WARPS_, BANDS = BANDS_;
    static constexpr int PREFETCH = PREFETCH_;  // blocks of weights in flight for each warp
    static constexpr int THREADS = 32 * WARPS, WIDTH = 32 * WARPS, ROWS = 16 * BANDS;
    static constexpr int OPERAND_BYTES = ROWS * WIDTH * 2;
    static constexpr int SHARED_BYTES = larger(2 * OPERAND_BYTES + ROWS * larger(WARPS, 2) * 8, LEAST_BYTES);

    // This thread's part of a slab, in f32 and in bf16.
    struct Slab {
        Eight row[2 * BANDS];
    };
    struct Packed {
        uint4 row[2 * BANDS];
    };

    TilePlan plan;  // narrowed to this block's rows
    int first_row;
    const SetPlan* sets;
    const Point* const* points;
    const float* values;  // the run's weights
    const bf16* packed;
    const bf16* transposed;
    const SetTile* whole_sets = nullptr;  // only in a SetChain

    static DEVICE int warp() { return threadIdx.x / 32; }
    static DEVICE int lane() { return threadIdx.x % 32; }
    static DEVICE int row(int r) { return 8 * r + lane() / 4; }
    static DEVICE int column(int slab) { return 32 * slab + lane() % 4 * 8; }
    DEVICE bool live(int r) const { return row(r) < plan.rows; }

    // A copy that the compiler cannot see through, so that it does not keep the addresses and hashes
    // of these rows in registers all along.
    DEVICE Tile afresh() const {
        Tile copy = *this;
        copy.first_row = uniform(first_row), copy.plan.row_in_run = uniform(plan.row_in_run), copy.plan.rows = uniform(plan.rows);
        return copy;
    }

    // Two panels of left-hand operands, and at least 16 bytes for each row. A stage may assume
    // that the last one is done with them. One that asks for the room has a third panel, over the scratch.
    static DEVICE uint4* operand(int which) { return (uint4*)(shared_memory() + which * OPERAND_BYTES); }
    template <class T> static DEVICE T* scratch() { return (T*)(shared_memory() + 2 * OPERAND_BYTES); }

    // Where this thread's values of row r lie in a tensor of COLS columns.
    template <int COLS, class T> DEVICE T* place(T* tensor, int slab, int r) const {
        return tensor + (Word)(unsigned)first_row * COLS + (unsigned)(row(0) * COLS + column(slab)) + 8 * r * COLS;
    }

    template <int COLS> DEVICE Packed load_packed(const bf16* tensor, int slab) const {
        Packed loaded;
        EACH_ROW(r) loaded.row[r] = live(r) ? *(const uint4*)place<COLS>(tensor, slab, r) : make_uint4(0, 0, 0, 0);
        return loaded;
    }

    template <int COLS> DEVICE Packed load_packed(const float* tensor, int slab) const { return pack(load<COLS>(tensor, slab)); }

    template <int COLS> DEVICE Slab load(const float* tensor, int slab) const {
        Slab loaded;
        EACH_ROW(r) loaded.row[r] = live(r) ? Eight::load(place<COLS>(tensor, slab, r)) : Eight{};
        return loaded;
    }

    template <int COLS> DEVICE Slab load(const bf16* tensor, int slab) const {
        const Packed halves = load_packed<COLS>(tensor, slab);
        Slab loaded;
        EACH_ROW(r) loaded.row[r] = Eight::of(halves.row[r]);
        return loaded;
    }

    template <int COLS> DEVICE void store(bf16* tensor, int slab, const Packed& values) const {
        EACH_ROW(r) if (live(r)) *(uint4*)place<COLS>(tensor, slab, r) = values.row[r];
    }

    template <int COLS, class T> DEVICE void store(T* tensor, int slab, const Slab& values) const {
        EACH_ROW(r) if (live(r)) values.row[r].store(place<COLS>(tensor, slab, r));
    }

    template <int COLS, class T> DEVICE void add_from(const T* tensor, int slab, Slab& sum) const {
        const Slab other = load<COLS>(tensor, slab);
        EACH_ROW(r) sum.row[r] += other.row[r];
    }

    // Eight weights that belong to this thread's columns, from a row at `offset`.
    DEVICE Eight weights(Word offset, int slab) const { return Eight::constant(values + offset + (unsigned)column(slab)); }

    DEVICE void add_bias(Word offset, int slab, Slab& sum) const {
        const Eight bias = weights(offset, slab);
        EACH_ROW(r) sum.row[r] += bias;
    }

    static DEVICE Packed pack(const Slab& values) {
        Packed halves;
        EACH_ROW(r) halves.row[r] = values.row[r].packed();
        return halves;
    }

    // Calls `use(r, c, factor)` for each of this thread's values in the bands that have a live row.
    // The factor is 1 without DROPOUT. The branches also keep the compiler from making all factors first.
    template <bool DROPOUT, class Use> DEVICE void each_with_dropout(Word site, int slab, Use use) const {
        const Mask mask = plan.mask.branch(site);
        unsigned columns[8];
        EACH_COLUMN(c) columns[c] = mask.col(column(slab) + c);
        EACH_ROW(r) {
            if (r > 0 && r % 2 == 0 && 8 * r >= plan.rows) break;
            const unsigned own = mask.row(plan.row_in_run + row(r));
            EACH_COLUMN(c) use(r, c, !DROPOUT ? 1.0f : mask.keeps(own, columns[c]) ? mask.scale : 0.0f);
        }
    }

    template <bool DROPOUT> DEVICE void drop(Word site, int slab, Slab& values) const {
        if (DROPOUT) each_with_dropout<true>(site, slab, [&](int r, int c, float factor) { values.row[r].at[c] *= factor; });
    }

    // Fills the scratch with `describe(set's row, set, place in the set)` for each live token row,
    // and with `spare` for the others. The whole block must call it.
    template <class T, class Describe> DEVICE const T* describe_tokens(T spare, Describe describe) const {
        for (int own = threadIdx.x; own < ROWS; own += THREADS) {
            T description = spare;
            if (own < plan.rows) {
                int set = plan.first_set;
                while (sets[set].first_row + sets[set].rows <= first_row + own) set++;
                description = describe(set, sets[set], first_row + own - sets[set].first_row);
            }
            scratch<T>()[own] = description;
        }
        sync_block();
        return scratch<T>();
    }
};
