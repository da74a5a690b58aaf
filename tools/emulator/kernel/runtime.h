// What a compiled kernel and the stand-in driver know of each other.
#pragma once

namespace emulator {

struct Dim3 {
    unsigned x, y, z;
};

// Where a thread is in its launch.
struct Position {
    Dim3 thread, block, block_size, grid_size;
    char* shared;
};

// Each compiled program exports one, as `emulator_entry`.
struct Entry {
    const char* name;
    void (*run)(const void* parameters);
    unsigned parameter_bytes, max_threads;
};

#pragma GCC visibility push(default)
// Constant for each fiber, which is all that a kernel can see.
__attribute__((const, returns_nonnull)) const Position* position();

// `line` is the caller's, to tell one instruction from another when lanes diverge.
void sync_block(int line);
void sync_warp(int line);
void shuffle_xor(float* value, int lanes, int line);
void mma_k16(float* d, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, int line);
void mma_k8(float* d, unsigned a0, unsigned a1, unsigned b, int line);
void ldmatrix(unsigned* d, const void* row, int blocks, bool transposed, int line);

void cp_async_16(void* to, const void* from, bool live, int line);
void cp_async_commit();
void cp_async_wait(int pending);

__attribute__((const)) unsigned pack_bf16(float low, float high);
__attribute__((const)) float fast_exp2(float x);
__attribute__((const)) float fast_log2(float x);
__attribute__((const)) float fast_reciprocal(float x);
__attribute__((const)) float fast_rsqrt(float x);
__attribute__((const)) float fast_sqrt(float x);
__attribute__((const)) float fast_sin(float x);
__attribute__((const)) float fast_cos(float x);
#pragma GCC visibility pop

}  // namespace emulator
