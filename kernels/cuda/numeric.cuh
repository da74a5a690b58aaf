// Small pieces of arithmetic that several kernels share.
#pragma once
#include "ptx.cuh"

#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")

// How many blocks to leave registers for: `wanted`, unless a consumer card's shared memory holds fewer.
#if __CUDA_ARCH__ == 860 || __CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200
#define RESIDENT(wanted, shared_bytes) ((wanted) * ((shared_bytes) + 1024) <= 102400 ? (wanted) : 102400 / ((shared_bytes) + 1024))
#else
#define RESIDENT(wanted, shared_bytes) (wanted)
#endif

constexpr float LOG2_E = 1.4426950408889634f;
constexpr float LN_2 = 0.6931471805599453f;
constexpr unsigned TWO_ONES = 0x3f803f80u;  // in bf16

constexpr int larger(int a, int b) { return a > b ? a : b; }

DEVICE float infinity() { return __uint_as_float(0x7f800000u); }
DEVICE float low_half(unsigned pair) { return __uint_as_float(pair << 16); }
DEVICE float high_half(unsigned pair) { return __uint_as_float(pair & 0xffff0000u); }

// Eight neighbouring values of a row: what one thread loads and stores at a time.
struct Eight {
    float at[8];

    static DEVICE Eight of(float4 low, float4 high) { return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}}; }

    static DEVICE Eight of(uint4 p) {
        return {{low_half(p.x), high_half(p.x), low_half(p.y), high_half(p.y), low_half(p.z), high_half(p.z),
                 low_half(p.w), high_half(p.w)}};
    }

    static DEVICE Eight load(const float* from) { return of(((const float4*)from)[0], ((const float4*)from)[1]); }
    static DEVICE Eight load(const bf16* from) { return of(*(const uint4*)from); }

    // For weights, which this launch does not write.
    static DEVICE Eight constant(const float* from) {
        const auto four = [](uint4 w) {
            return make_float4(__uint_as_float(w.x), __uint_as_float(w.y), __uint_as_float(w.z), __uint_as_float(w.w));
        };
        return of(four(load_constant((const uint4*)from)), four(load_constant((const uint4*)from + 1)));
    }

    DEVICE uint4 packed() const {
        return make_uint4(pack_bf16(at[0], at[1]), pack_bf16(at[2], at[3]), pack_bf16(at[4], at[5]), pack_bf16(at[6], at[7]));
    }

    DEVICE void store(float* to) const {
        ((float4*)to)[0] = make_float4(at[0], at[1], at[2], at[3]);
        ((float4*)to)[1] = make_float4(at[4], at[5], at[6], at[7]);
    }

    DEVICE void store(bf16* to) const { *(uint4*)to = packed(); }

    DEVICE float dot(const Eight& other, float sum) const {
        UNROLL for (int c = 0; c < 8; c++) sum = fmaf(at[c], other.at[c], sum);
        return sum;
    }

    DEVICE void operator+=(const Eight& other) {
        UNROLL for (int c = 0; c < 8; c++) at[c] += other.at[c];
    }
};

// Over the four lanes that hold one row of a fragment.
DEVICE float quad_sum(float value) {
    value += shuffle_xor(value, 1);
    return value + shuffle_xor(value, 2);
}

DEVICE float quad_max(float value) {
    value = fmaxf(value, shuffle_xor(value, 1));
    return fmaxf(value, shuffle_xor(value, 2));
}
