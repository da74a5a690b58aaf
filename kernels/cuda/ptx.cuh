// Every PTX instruction that the kernels use, wrapped once. The emulator has a second body for
// this file alone.
//
// In a fragment, lane 4g + t holds row g and columns 2t, 2t + 1 of each 8 x 8 block.
#pragma once

#define DEVICE __device__ __forceinline__

typedef unsigned short bf16;

// The block's dynamic shared memory, aligned to 16 bytes.
DEVICE char* shared_memory() {
    extern __shared__ __align__(16) char dynamic_shared[];
    return dynamic_shared;
}

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }

// A value on which all 32 lanes agree. Knowing that, the compiler keeps one copy and no branch on it diverges.
DEVICE int uniform(int value) { return __shfl_sync(0xffffffffu, value, 0); }

// `value` of the lane whose index differs by the bits of `lanes`. All 32 lanes must call it.
DEVICE float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(0xffffffffu, value, lanes); }

// d[16 x 8] += a[16 x 16] b[16 x 8]. The blocks of a: top left, bottom left, top right, bottom right.
DEVICE void mma_k16(float (&d)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// d[16 x 8] += a[16 x 8] b[8 x 8].
DEVICE void mma_k8(float (&d)[4], unsigned a0, unsigned a1, unsigned b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3},{%4,%5},{%6},{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(b));
}

DEVICE unsigned shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

// Loads 8 x 8 blocks of 16-bit values from shared memory; lane 8i + r passes row r of block i.
DEVICE void ldmatrix_x4(unsigned (&d)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3]) : "r"(shared_address(row)) : "memory");
}

DEVICE void ldmatrix_x4_trans(unsigned (&d)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];"
                 : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3]) : "r"(shared_address(row)) : "memory");
}

DEVICE void ldmatrix_x2(unsigned (&d)[2], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1},[%2];"
                 : "=r"(d[0]), "=r"(d[1]) : "r"(shared_address(row)) : "memory");
}

DEVICE void ldmatrix_x2_trans(unsigned (&d)[2], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1},[%2];"
                 : "=r"(d[0]), "=r"(d[1]) : "r"(shared_address(row)) : "memory");
}

// Rounds two values to bf16, to nearest even; `low` takes the low half.
DEVICE unsigned pack_bf16(float low, float high) {
    unsigned d;
    asm("cvt.rn.bf16x2.f32 %0,%1,%2;" : "=r"(d) : "f"(high), "f"(low));
    return d;
}

// Starts a copy of 16 bytes to shared memory. When not `live` it writes zeros and reads nothing.
DEVICE void cp_async_16(void* to, const void* from, bool live) {
    asm volatile("cp.async.cg.shared.global [%0],[%1],16,%2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(live ? 16 : 0) : "memory");
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING> DEVICE void cp_async_wait() { asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory"); }

// A load of memory that no thread of this launch writes, so the compiler may move it past stores.
DEVICE uint4 load_constant(const uint4* from) { return __ldg(from); }

// Atomically adds `value`, rounded to the nearest integer. It saturates, and NaN adds 0; the sum wraps.
DEVICE void add_rounded(int* to, float value) {
    int whole;
    asm("cvt.rni.s32.f32 %0,%1;" : "=r"(whole) : "f"(value));
    asm volatile("red.global.add.s32 [%0],%1;" :: "l"(to), "r"(whole) : "memory");
}

// A hint to bring the line at `from` to the L2 cache.
DEVICE void prefetch_l2(const void* from) { asm volatile("prefetch.global.L2 [%0];" :: "l"(from)); }

#define APPROXIMATE(name, instruction)                              \
    DEVICE float name(float x) {                                    \
        float y;                                                    \
        asm(instruction ".approx.ftz.f32 %0,%1;" : "=f"(y) : "f"(x)); \
        return y;                                                   \
    }
APPROXIMATE(fast_exp2, "ex2")
APPROXIMATE(fast_log2, "lg2")
APPROXIMATE(fast_reciprocal, "rcp")
APPROXIMATE(fast_rsqrt, "rsqrt")
APPROXIMATE(fast_sqrt, "sqrt")
APPROXIMATE(fast_sin, "sin")
APPROXIMATE(fast_cos, "cos")
#undef APPROXIMATE
