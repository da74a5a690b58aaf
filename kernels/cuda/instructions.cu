// Every warp-wide and approximate instruction once, for the check of a card: src/device/instructions.rs
// has the right answers.
//   matrices  [2, 16, 16]  bf16: A, then B
//   x         [32]         from 0 to pi
//   results   [32, 21]     a lane's parts of three products, then functions of its x
// One warp.
#pragma once
#include "numeric.cuh"

struct Instructions {
    static constexpr int THREADS = 32, SHARED_BYTES = 1024;

    const bf16* matrices;
    const float* x;
    float* results;

    DEVICE void run() const {
        const int lane = threadIdx.x;
        bf16 *a = (bf16*)shared_memory(), *b = a + 256;
        cp_async_16(a + 8 * lane, matrices + 8 * lane, true);
        cp_async_16(b + 8 * lane, matrices + 256 + 8 * lane, true);
        cp_async_commit();
        cp_async_wait<0>();
        sync_block();

        // The lanes name the four blocks of a matrix down its columns, or along its rows.
        const int down = 16 * (lane % 16) + 8 * (lane / 16), along = 16 * (lane % 8 + 8 * (lane / 16)) + (lane & 8);
        unsigned plain[4], transposed[4], top[2], left[2];
        ldmatrix_x4(plain, a + down);
        ldmatrix_x4_trans(transposed, a + along);
        ldmatrix_x2(top, b + along);
        ldmatrix_x2_trans(left, b + down);
        float products[3][4] = {};
        mma_k16(products[0], plain[0], plain[1], plain[2], plain[3], top[0], top[1]);
        mma_k16(products[1], plain[0], plain[1], plain[2], plain[3], left[0], left[1]);
        mma_k8(products[2], transposed[0], transposed[1], left[0]);
        mma_k8(products[2], transposed[2], transposed[3], left[1]);

        const float own = x[lane];
        const float functions[9] = {
            fast_exp2(-own), fast_log2(own), fast_reciprocal(own), fast_rsqrt(own), fast_sqrt(own),
            fast_sin(own),   fast_cos(own),  shuffle_xor(own, 5),  __uint_as_float(pack_bf16(0.0f, own)),
        };
        UNROLL for (int i = 0; i < 12; i++) results[21 * lane + i] = products[i / 4][i % 4];
        UNROLL for (int i = 0; i < 9; i++) results[21 * lane + 12 + i] = functions[i];
    }
};
