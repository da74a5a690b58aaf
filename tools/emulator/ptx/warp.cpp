// Barriers, and the instructions that a whole warp executes together. The driver's bodies do the work.
#include "machine.h"

namespace emulator::ptx {

static void require_whole_warp(const Machine& m) {
    const unsigned members = m.word(m.step->operands.size() - 1);
    if (members != ~0u) m.fail(NOT_SUPPORTED, text("the member mask is %#x, but only whole warps are emulated", members));
}

static unsigned from_lane(const Machine& m, unsigned value, int source) {
    float passed = m.from_bits<float>(value);
    shuffle_xor(&passed, running->lane ^ source, m.step->ptx_line);
    return m.to_bits(passed);
}

enum class Shuffle { index, up, down, butterfly };

// shfl: result, whether the source was in range, value, lane, segment mask and clamp, members.
template <Shuffle MODE> static void shuffle(Machine& m) {
    require_whole_warp(m);
    const int lane = running->lane, given = m.word(3) % LANES, segment = m.word(4) >> 8 & 31;
    const int first = lane & segment, bound = first | (m.word(4) % LANES & ~segment);
    const int source = MODE == Shuffle::index ? first | (given & ~segment)
                       : MODE == Shuffle::up  ? lane - given
                       : MODE == Shuffle::down ? lane + given : lane ^ given;
    const bool in_range = MODE == Shuffle::up ? source >= bound : source <= bound;
    m.set(0, from_lane(m, m.word(2), in_range ? source : lane));
    m.set(1, in_range);
}

template <class Combine> static unsigned reduce(const Machine& m, unsigned value, Combine combine) {
    require_whole_warp(m);
    for (int distance = 1; distance < LANES; distance *= 2) value = combine(value, from_lane(m, value, running->lane ^ distance));
    return value;
}

static unsigned ballot(const Machine& m) { return reduce(m, unsigned(m.predicate(1)) << running->lane, std::bit_or()); }

template <bool LARGEST> static unsigned extreme(const Machine& m) {
    const Type type = m.step->type;
    return reduce(m, m.word(1), [=](unsigned a, unsigned b) { return (int64_t(type.extend(a)) > int64_t(type.extend(b))) == LARGEST ? a : b; });
}

// movmatrix: lane 4g + t takes column g of rows 2t and 2t + 1.
static unsigned transposed(const Machine& m) {
    const int g = running->lane / 4, t = running->lane % 4;
    const auto element = [&](int row) { return from_lane(m, m.word(1), 4 * row + g / 2) >> 16 * (g % 2) & 0xffff; };
    const unsigned low = element(2 * t);
    return low | element(2 * t + 1) << 16;
}

template <int BLOCKS, bool TRANSPOSED> static void load_matrices(Machine& m) {
    const char* row = running->lane < 8 * BLOCKS ? m.reach(BLOCKS, m.step->space, 16, Use::read) : nullptr;
    unsigned fragments[BLOCKS];
    ldmatrix(fragments, row, BLOCKS, TRANSPOSED, m.step->ptx_line);
    for (int i = 0; i < BLOCKS; i++) m.set(i, fragments[i]);
}

// mma: four results, the two factors, four addends.
template <int DEPTH> static void multiply_matrices(Machine& m) {
    float sums[4];
    for (int i = 0; i < 4; i++) sums[i] = m.real<float>(4 + 3 * DEPTH / 8 + i);
    if (DEPTH == 16) mma_k16(sums, m.word(4), m.word(5), m.word(6), m.word(7), m.word(8), m.word(9), m.step->ptx_line);
    else mma_k8(sums, m.word(4), m.word(5), m.word(6), m.step->ptx_line);
    for (int i = 0; i < 4; i++) m.set(i, m.to_bits(sums[i]));
}

static void block_barrier(Machine& m) {
    if (m.step->operands.size() > 1 || m.word(0)) m.fail(NOT_SUPPORTED, "only barrier 0, of the whole block, is emulated");
    sync_block(m.step->ptx_line);
    m.now.block_barriers++;
}

static void warp_barrier(Machine& m) {
    require_whole_warp(m);
    sync_warp(m.step->ptx_line);
    m.now.warp_barriers++;
}

// Only the two barriers order memory accesses.
const Actions WARP_ACTIONS = {
    {"bar.sync", block_barrier},
    {"barrier.sync", block_barrier},
    {"bar.warp.sync", warp_barrier},

    {"shfl.sync.idx", shuffle<Shuffle::index>},
    {"shfl.sync.up", shuffle<Shuffle::up>},
    {"shfl.sync.down", shuffle<Shuffle::down>},
    {"shfl.sync.bfly", shuffle<Shuffle::butterfly>},
    {"vote.sync.ballot", GIVES(ballot(m))},
    {"vote.sync.any", GIVES(ballot(m) != 0)},
    {"vote.sync.all", GIVES(ballot(m) == ~0u)},
    {"redux.sync.add", GIVES(reduce(m, m.word(1), std::plus()))},
    {"redux.sync.min", GIVES(extreme<false>(m))},
    {"redux.sync.max", GIVES(extreme<true>(m))},

    {"movmatrix.sync.aligned.m8n8.trans", GIVES(transposed(m))},
    {"ldmatrix.sync.aligned.m8n8.x2", load_matrices<2, false>},
    {"ldmatrix.sync.aligned.m8n8.x4", load_matrices<4, false>},
    {"ldmatrix.sync.aligned.m8n8.x2.trans", load_matrices<2, true>},
    {"ldmatrix.sync.aligned.m8n8.x4.trans", load_matrices<4, true>},
    {"mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32", multiply_matrices<8>},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", multiply_matrices<16>},
};

}  // namespace emulator::ptx
