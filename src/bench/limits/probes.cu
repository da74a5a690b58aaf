#line 2 "probes.cu"
// Probes of the card's peak rates, from which the benchmarks work out floors.
//   seeds  [THREADS, 8]        f32 within 1 of zero
//   sums   [blocks, THREADS]   overwritten, so that no chain is dead code
// Each thread advances CHAINS independent chains `rounds` times. Every chain starts from loaded
// values and depends on its last result, so the compiler can neither fold nor merge them.
// The host defines PROBE as the name of one of the two.
#include "numeric.cuh"

struct Probe {
    static constexpr int THREADS = 256, CHAINS = 8;

    const float* seeds;
    float* sums;
    unsigned long long rounds;

    DEVICE Eight seed(int shift) const { return Eight::load(seeds + 8 * ((threadIdx.x + shift) % THREADS)); }
    DEVICE void keep(float sum) const { sums[blockIdx.x * THREADS + threadIdx.x] = sum; }
};

// One m16n8k16 product for each warp, chain and round.
struct ProductProbe : Probe {
    DEVICE void run() const {
        const uint4 a = seed(1).packed(), b = seed(2).packed();
        float d[CHAINS][4];
        UNROLL for (int chain = 0; chain < CHAINS; chain++) {
            UNROLL for (int i = 0; i < 4; i++) d[chain][i] = seed(3 + i).at[chain];
        }
        _Pragma("unroll 4") for (int round = 0; round < (int)rounds; round++) {
            UNROLL for (int chain = 0; chain < CHAINS; chain++) mma_k16(d[chain], a.x, a.y, a.z, a.w, b.x, b.y);
        }
        float sum = 0;
        UNROLL for (int chain = 0; chain < CHAINS; chain++) {
            UNROLL for (int i = 0; i < 4; i++) sum += d[chain][i];
        }
        keep(sum);
    }
};

// One exponential for each thread, chain and round. Sines use the same unit at the same rate.
struct ExponentialProbe : Probe {
    DEVICE void run() const {
        Eight x = seed(0);
        _Pragma("unroll 4") for (int round = 0; round < (int)rounds; round++) {
            // The sign is free, and keeps the values finite.
            UNROLL for (int chain = 0; chain < CHAINS; chain++) x.at[chain] = fast_exp2(-x.at[chain]);
        }
        float sum = 0;
        UNROLL for (int chain = 0; chain < CHAINS; chain++) sum += x.at[chain];
        keep(sum);
    }
};

extern "C" __global__ void __launch_bounds__(Probe::THREADS, 4) ppe_probe(const __grid_constant__ PROBE probe) { probe.run(); }
