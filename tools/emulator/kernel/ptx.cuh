// The second body of kernels/cuda/ptx.cuh, which says what each wrapper does.
#pragma once

#define DEVICE __device__ __forceinline__
#define WRAPPER inline __attribute__((always_inline))
#define CALLER int line = __builtin_LINE()

typedef unsigned short bf16;

WRAPPER char* shared_memory() { return emulator::position()->shared; }

WRAPPER void sync_block(CALLER) { emulator::sync_block(line); }
WRAPPER void sync_warp(CALLER) { emulator::sync_warp(line); }

WRAPPER float shuffle_xor(float value, int lanes, CALLER) {
    emulator::shuffle_xor(&value, lanes, line);
    return value;
}

WRAPPER void mma_k16(float (&d)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, CALLER) {
    emulator::mma_k16(d, a0, a1, a2, a3, b0, b1, line);
}

WRAPPER void mma_k8(float (&d)[4], unsigned a0, unsigned a1, unsigned b, CALLER) { emulator::mma_k8(d, a0, a1, b, line); }

WRAPPER void ldmatrix_x4(unsigned (&d)[4], const void* row, CALLER) { emulator::ldmatrix(d, row, 4, false, line); }
WRAPPER void ldmatrix_x4_trans(unsigned (&d)[4], const void* row, CALLER) { emulator::ldmatrix(d, row, 4, true, line); }
WRAPPER void ldmatrix_x2(unsigned (&d)[2], const void* row, CALLER) { emulator::ldmatrix(d, row, 2, false, line); }
WRAPPER void ldmatrix_x2_trans(unsigned (&d)[2], const void* row, CALLER) { emulator::ldmatrix(d, row, 2, true, line); }

WRAPPER void cp_async_16(void* to, const void* from, bool live, CALLER) { emulator::cp_async_16(to, from, live, line); }
template <int PENDING> WRAPPER void cp_async_wait() { emulator::cp_async_wait(PENDING); }

WRAPPER int uniform(int value) { return value; }
WRAPPER uint4 load_constant(const uint4* from) { return *from; }
WRAPPER void prefetch_l2(const void* from) { (void)*(const volatile char*)from; }

WRAPPER void add_rounded(int* to, float value) {
    const int whole = value != value ? 0 : value >= 0x1p31f ? 0x7fffffff : (int)rintf(fmaxf(value, -0x1p31f));
    __atomic_fetch_add(to, whole, __ATOMIC_RELAXED);
}

using emulator::cp_async_commit;
using emulator::fast_cos;
using emulator::fast_exp2;
using emulator::fast_log2;
using emulator::fast_reciprocal;
using emulator::fast_rsqrt;
using emulator::fast_sin;
using emulator::fast_sqrt;
using emulator::pack_bf16;

#undef CALLER
#undef WRAPPER
