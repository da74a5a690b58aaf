// The part of CUDA C++ that NVRTC provides without a header. It is read for every kernel, so it
// includes nothing from the standard library.
#pragma once
#include "runtime.h"

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (emulator::position()->thread)
#define blockIdx (emulator::position()->block)
#define blockDim (emulator::position()->block_size)
#define gridDim (emulator::position()->grid_size)

#define __syncthreads() emulator::sync_block(__LINE__)

#define INTRINSIC inline __attribute__((always_inline))

typedef __SIZE_TYPE__ size_t;

#define VECTORS(name, T)                                       \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };         \
    struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };   \
    INTRINSIC name##2 make_##name##2(T x, T y) { return {x, y}; } \
    INTRINSIC name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(float, float)
#undef VECTORS

INTRINSIC unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
INTRINSIC int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
INTRINSIC float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
INTRINSIC float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
INTRINSIC unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

INTRINSIC float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
INTRINSIC float fmaxf(float a, float b) { return b != b ? a : a > b ? a : b; }
INTRINSIC float fminf(float a, float b) { return b != b ? a : a < b ? a : b; }
INTRINSIC float copysignf(float a, float b) { return __builtin_copysignf(a, b); }
INTRINSIC float fabsf(float x) { return __builtin_fabsf(x); }
INTRINSIC float rintf(float x) { return __builtin_rintf(x); }
INTRINSIC float floorf(float x) { return __builtin_floorf(x); }
INTRINSIC float sqrtf(float x) { return __builtin_sqrtf(x); }
// For custom ops.
INTRINSIC float expf(float x) { return __builtin_expf(x); }
INTRINSIC float logf(float x) { return __builtin_logf(x); }
INTRINSIC float sinf(float x) { return __builtin_sinf(x); }
INTRINSIC float cosf(float x) { return __builtin_cosf(x); }
INTRINSIC float tanhf(float x) { return __builtin_tanhf(x); }
INTRINSIC float powf(float x, float y) { return __builtin_powf(x, y); }
INTRINSIC double pow(double x, double y) { return __builtin_pow(x, y); }

#define MIN_MAX(Result, A, B)                                                     \
    INTRINSIC Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }      \
    INTRINSIC Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
MIN_MAX(int, int, int)
MIN_MAX(unsigned, unsigned, unsigned)
MIN_MAX(unsigned, int, unsigned)
MIN_MAX(unsigned, unsigned, int)
MIN_MAX(long long, long long, long long)
MIN_MAX(unsigned long, unsigned long, unsigned long)
MIN_MAX(unsigned long long, unsigned long long, unsigned long long)
#undef MIN_MAX
INTRINSIC float min(float a, float b) { return fminf(a, b); }
INTRINSIC float max(float a, float b) { return fmaxf(a, b); }

#undef INTRINSIC

namespace emulator {

template <class Parameters> Parameters parameters_of(void (*)(Parameters));
template <class Parameters> Parameters parameters_of(void (*)(const Parameters&));

template <auto KERNEL> constexpr Entry describe(const char* name, unsigned max_threads) {
    using Parameters = decltype(parameters_of(KERNEL));
    static_assert(sizeof(Parameters) <= 4096, "a kernel's parameters are limited to 4 KB");
    return {name, [](const void* parameters) { KERNEL(*(const Parameters*)parameters); }, sizeof(Parameters), max_threads};
}

// Takes the arguments of __launch_bounds__.
constexpr unsigned max_threads(unsigned threads = 1024, unsigned = 0) { return threads; }

}  // namespace emulator
