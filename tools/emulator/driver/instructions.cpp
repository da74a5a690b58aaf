// The PTX instructions. In a fragment of an 8 x 8 block, lane 4g + t holds row g and columns 2t
// (low half) and 2t + 1. The second operand of a product is held transposed.
#include <cfloat>
#include <cmath>

#include "block.h"
#include "faults.h"

namespace emulator {

typedef unsigned Words __attribute__((vector_size(32), aligned(4)));
typedef float Floats __attribute__((vector_size(32), aligned(4)));

void sync_block(int line) { wait_at({Instruction::sync_block, line}); }
void sync_warp(int line) { wait_at({Instruction::sync_warp, line}); }

void shuffle_xor(float* value, int lanes, int line) {
    Operands& operands = running->block->operands;
    const int lane = running->lane;
    operands.result[lane] = value;
    operands.word[lane] = *(unsigned*)value;
    operands.a[lane][0] = (lane ^ lanes) & (LANES - 1);
    wait_at({Instruction::shuffle, line});
}

static inline void pass_factors(float* d, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    Operands& operands = running->block->operands;
    const unsigned lane = running->lane;
    operands.result[lane] = d;
    unsigned* a = operands.a[lane];
    a[0] = a0, a[1] = a1, a[2] = a2, a[3] = a3;
    operands.b[0][lane % 4][lane / 4] = b0;
    operands.b[1][lane % 4][lane / 4] = b1;
}

void mma_k16(float* d, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, int line) {
    pass_factors(d, a0, a1, a2, a3, b0, b1);
    wait_at({Instruction::mma_k16, line});
}

void mma_k8(float* d, unsigned a0, unsigned a1, unsigned b, int line) {
    pass_factors(d, a0, a1, 0, 0, b, 0);
    wait_at({Instruction::mma_k8, line});
}

// The inner dimension has BLOCKS x 8 elements; element 8 block + 2t + half is in lane 4g + t.
template <int BLOCKS> static void multiply(const Operands& operands) {
    float a[2][LANES][4];
    for (int lane = 0; lane < LANES; lane += 2) {
        Words pairs = *(const Words*)operands.a[lane];
        *(Words*)a[0][lane] = pairs << 16;
        *(Words*)a[1][lane] = pairs & 0xffff0000;
    }
    // Rows 0 to 7, then rows 8 to 15.
    for (int bottom = 0; bottom < 2; bottom++) {
        Floats rows[8] = {};
        for (int block = 0; block < BLOCKS; block++) {
            for (int t = 0; t < 4; t++) {
                Words pairs = *(const Words*)operands.b[block][t];
                Floats low = (Floats)(pairs << 16), high = (Floats)(pairs & 0xffff0000);
#pragma GCC unroll 8
                for (int g = 0; g < 8; g++) {
                    rows[g] += a[0][4 * g + t][2 * block + bottom] * low;
                    rows[g] += a[1][4 * g + t][2 * block + bottom] * high;
                }
            }
        }
#pragma GCC unroll 32
        for (int lane = 0; lane < LANES; lane++) {
            typedef float Pair __attribute__((vector_size(8), aligned(4)));
            ((Pair*)operands.result[lane])[bottom] += ((const Pair*)rows)[lane];
        }
    }
}

[[noreturn]] __attribute__((noinline)) static void refuse_address(const char* instruction, const void* address, int line) {
    if (size_t(address) % 16) {
        abandon_block(MISALIGNED_ADDRESS, text("%s on line %d: misaligned access: %p is not a multiple of 16", instruction, line, address));
    }
    abandon_block(ILLEGAL_ADDRESS, text("%s on line %d: access to ", instruction, line) + running->block->shared.describe(address, "shared memory"));
}

static inline void check_shared(const char* instruction, const void* address, int line) {
    if (size_t(address) % 16 || !running->block->shared.holds(address, 16)) refuse_address(instruction, address, line);
}

void ldmatrix(unsigned* d, const void* row, int blocks, bool transposed, int line) {
    Operands& operands = running->block->operands;
    const int lane = running->lane;
    if (lane < 8 * blocks) check_shared("ldmatrix", row, line);
    operands.result[lane] = d;
    operands.row[lane] = row;
    wait_at({blocks == 4 ? (transposed ? Instruction::ldmatrix_x4_trans : Instruction::ldmatrix_x4)
                         : (transposed ? Instruction::ldmatrix_x2_trans : Instruction::ldmatrix_x2), line});
}

// Gives register `block` of each lane its fragment of the block with these eight rows.
template <bool TRANSPOSED> static inline void distribute(const Operands& operands, const void* const* rows, int block) {
    for (int t = 0; t < 4; t++) {
#pragma GCC unroll 8
        for (int g = 0; g < 8; g++) {
            unsigned& fragment = ((unsigned*)operands.result[4 * g + t])[block];
            if (!TRANSPOSED) fragment = ((const unsigned*)rows[g])[t];
            else fragment = ((const unsigned short*)rows[2 * t])[g] | unsigned(((const unsigned short*)rows[2 * t + 1])[g]) << 16;
        }
    }
}

template <bool TRANSPOSED> static void load_blocks(const Operands& operands, int blocks) {
    for (int block = 0; block < blocks; block++) distribute<TRANSPOSED>(operands, operands.row + 8 * block, block);
}

__attribute__((noinline)) static void plant(Instruction instruction, Operands& operands) {
    const bool is_product = instruction == Instruction::mma_k16 || instruction == Instruction::mma_k8;
    for (int lane = 0; lane < LANES; lane++) {
        if (planted == Fault::mma && is_product) std::swap(operands.a[lane][1], operands.a[lane][instruction == Instruction::mma_k16 ? 2 : 0]);
        if (planted == Fault::ldmatrix && !(lane & 8)) std::swap(operands.row[lane], operands.row[lane + 8]);
        for (int part = 0; part < 4 && planted == Fault::rounding && is_product; part++) ((unsigned*)operands.result[lane])[part] &= ~7u;
    }
}

void execute(Instruction instruction, Operands& operands) {
    if (planted != Fault::none) plant(instruction, operands);
    switch (instruction) {
        case Instruction::mma_k16: return multiply<2>(operands);
        case Instruction::mma_k8: return multiply<1>(operands);
        case Instruction::ldmatrix_x2: return load_blocks<false>(operands, 2);
        case Instruction::ldmatrix_x4: return load_blocks<false>(operands, 4);
        case Instruction::ldmatrix_x2_trans: return load_blocks<true>(operands, 2);
        case Instruction::ldmatrix_x4_trans: return load_blocks<true>(operands, 4);
        case Instruction::shuffle:
            for (int lane = 0; lane < LANES; lane++) *(unsigned*)operands.result[lane] = operands.word[operands.a[lane][0]];
            return;
        case Instruction::exit:
        case Instruction::sync_block:
        case Instruction::sync_warp: return;
    }
}

// The copy may land at any time before its wait, so the destination holds poison until then.
void cp_async_16(void* to, const void* from, bool live, int line) {
    check_shared("cp_async_16", to, line);
    if (live && size_t(from) % 16) refuse_address("cp_async_16", from, line);
    AsyncCopy copy = {to, {}, running->committed_groups};
    if (live) memcpy(copy.bytes, from, 16);
    running->copies.push_back(copy);
    memset(to, POISON, 16);
}

void cp_async_commit() { running->committed_groups++; }

void cp_async_wait(int pending) {
    std::vector<AsyncCopy>& copies = running->copies;
    auto copy = copies.begin();
    for (; copy != copies.end() && copy->group < running->committed_groups - pending; copy++) memcpy(copy->to, copy->bytes, 16);
    copies.erase(copies.begin(), copy);
}

static unsigned round_to_bf16(float x) {
    unsigned bits = __builtin_bit_cast(unsigned, x);
    return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

unsigned pack_bf16(float low, float high) { return round_to_bf16(low) | round_to_bf16(high) << 16; }

static float flush(float x) { return std::fabs(x) < FLT_MIN ? std::copysign(0.0f, x) : x; }

// The card converts the angle to turns in f32, which loses the accuracy of a large one.
static float wrap_angle(float x) {
    float turns = flush(x) * float(0.5 / M_PI);
    return (turns - std::rint(turns)) * (2 * M_PI);
}

// `reach` is the size that the error is a share of.
static float approximate(float y, float reach) {
    if (planted != Fault::rounding || !std::isfinite(y)) return y;
    return y + reach * (int(__builtin_bit_cast(unsigned, y) * 2654435761u) * 0x1p-31f) * 0x1p-18f;
}

static float approximate(float y) { return approximate(y, y); }

// Masked scores are common, and libm is slow to report an underflow.
float fast_exp2(float x) { return x < -126 ? 0 : approximate(planted == Fault::ex2 ? std::exp(x) : std::exp2(x)); }
float fast_log2(float x) { return approximate(std::log2(flush(x)), 1); }
float fast_reciprocal(float x) { return approximate(flush(1 / flush(x))); }
float fast_rsqrt(float x) { return approximate(1 / std::sqrt(flush(x))); }
float fast_sqrt(float x) { return approximate(std::sqrt(flush(x))); }
float fast_sin(float x) { return approximate(std::sin(wrap_angle(x)), 1); }
float fast_cos(float x) { return approximate(std::cos(wrap_angle(x)), 1); }

}  // namespace emulator
