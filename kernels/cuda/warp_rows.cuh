// Sixteen rows that one warp works on, in slabs of 32 columns.
//
// In registers, lane 4g + t holds columns 8t..8t+8 of rows g and g + 8, as in a chain (tile.cuh).
// Word j of each lane makes 8 x 8 block j, so place 2t + e of that block is column 8t + 2j + e.
#pragma once
#include "numeric.cuh"

#define BOTH(r) UNROLL for (int r = 0; r < 2; r++)

DEVICE int quad() { return threadIdx.x % 32 / 4; }
DEVICE int place_in_quad() { return threadIdx.x % 4; }

// Over the eight lanes that hold one column of a fragment.
DEVICE float column_sum(float value) {
    UNROLL for (int lanes = 4; lanes < 32; lanes *= 2) value += shuffle_xor(value, lanes);
    return value;
}

DEVICE float column_max(float value) {
    UNROLL for (int lanes = 4; lanes < 32; lanes *= 2) value = fmaxf(value, shuffle_xor(value, lanes));
    return value;
}

// d[16 x 8] += a[16 x 32] b[8 x 32]^T.
DEVICE void multiply_slab(float (&d)[4], const uint4* a, uint4 b) {
    mma_k16(d, a[0].x, a[1].x, a[0].y, a[1].y, b.x, b.y);
    mma_k16(d, a[0].z, a[1].z, a[0].w, a[1].w, b.z, b.w);
}

// One patch of a packed matrix (patch.cuh), in a warp's registers.
struct PackedPatch {
    uint4 blocks[4];

    DEVICE PackedPatch(const bf16* matrix, int index, bool is_wanted = true) {
        const uint4* from = (const uint4*)matrix + (unsigned)(128 * index + threadIdx.x % 32);
        UNROLL for (int j = 0; j < 4; j++) blocks[j] = is_wanted ? load_constant(from + 32 * j) : make_uint4(0, 0, 0, 0);
    }

    // sum += slab patch^T, for two rows of each.
    DEVICE void multiply(const uint4* slab, Eight* sum) const {
        UNROLL for (int j = 0; j < 4; j++) {
            float d[4] = {sum[0].at[2 * j], sum[0].at[2 * j + 1], sum[1].at[2 * j], sum[1].at[2 * j + 1]};
            multiply_slab(d, slab, blocks[j]);
            BOTH(r) sum[r].at[2 * j] = d[2 * r], sum[r].at[2 * j + 1] = d[2 * r + 1];
        }
    }
};

// The rows in shared memory, in bf16 and block after block. A spare block keeps them in different banks.
template <int COLS> struct SharedRows {
    static constexpr int PITCH = 2 * COLS + 16, BYTES = 16 * PITCH, SPARE = COLS / 8;

    char* first;

    template <class T = unsigned> DEVICE T* block(int row, int index) const { return (T*)(first + row * PITCH + 16 * index); }

    DEVICE void put(int r, int slab, uint4 values) const {
        unsigned* to = block(8 * r + quad(), 4 * slab) + place_in_quad();
        to[0] = values.x, to[4] = values.y, to[8] = values.z, to[12] = values.w;
    }

    // What this lane has put there. Unlike `get`, it needs no barrier before or after it.
    DEVICE uint4 own(int r, int slab) const {
        const unsigned* from = block(8 * r + quad(), 4 * slab) + place_in_quad();
        return make_uint4(from[0], from[4], from[8], from[12]);
    }

    DEVICE uint4 get(int r, int slab) const {
        unsigned words[4];
        ldmatrix_x4(words, block(8 * r + threadIdx.x % 8, 4 * slab + threadIdx.x % 32 / 8));
        return make_uint4(words[0], words[1], words[2], words[3]);
    }

    // Two neighbouring blocks, for a sum over the rows. They are a left-hand operand as they come;
    // words i and i + 2 are block i as a right-hand one.
    DEVICE void get_transposed(unsigned (&words)[4], int pair) const {
        ldmatrix_x4_trans(words, block(threadIdx.x % 8 + threadIdx.x % 32 / 16 * 8, 2 * pair + threadIdx.x / 8 % 2));
    }
};
