// A tile's rows times a matrix of weights.
//
// The rows wait in shared memory as ready fragments. Each warp needs only the weights of its own
// output slab, which go from the cache straight to registers: no staging and no barrier. The sum
// over the inputs runs in ascending order whatever the tile's shape, so the bits do too.
#pragma once
#include "tile.cuh"

// Puts one band of this warp's slab into a panel of operands.
template <class Tile> DEVICE void publish(uint4* panel, int band, uint4 top, uint4 bottom) {
    uint4* to = panel + Tile::warp() * Tile::BANDS * 64 + Tile::lane();
    to[64 * band] = make_uint4(top.x, bottom.x, top.y, bottom.y);
    to[64 * band + 32] = make_uint4(top.z, bottom.z, top.w, bottom.w);
}

template <class Tile> DEVICE void publish(uint4* panel, const typename Tile::Packed& slab) {
    UNROLL for (int band = 0; band < Tile::BANDS; band++) publish<Tile>(panel, band, slab.row[2 * band], slab.row[2 * band + 1]);
}

// How COLS columns fall into a tile's panels.
template <class Tile, int COLS> struct Panels {
    static constexpr int COUNT = (COLS + Tile::WIDTH - 1) / Tile::WIDTH;
    static constexpr bool WHOLE = COLS % Tile::WIDTH == 0;

    static DEVICE int slab(int panel) { return panel * Tile::WARPS + Tile::warp(); }
    static DEVICE bool has_slab(int panel) { return WHOLE || slab(panel) < COLS / 32; }
    static DEVICE int slabs(int panel) { return WHOLE ? Tile::WARPS : min(Tile::WARPS, COLS / 32 - panel * Tile::WARPS); }
};

// This warp's weights for one input panel and one output panel of a packed [OUT, IN] matrix.
template <class Tile, int IN, int OUT> struct Feed {
    uint4 ring[Tile::PREFETCH][4];
    const uint4* from;
    int slabs, rows;

    // Tiles that are cut between sets are often a band or two short, which is worth a branch.
    DEVICE explicit Feed(const Tile& tile) : rows(tile.whole_sets ? tile.plan.rows : Tile::ROWS) {}

    // Starts the first loads. Call it early, so that other work hides their latency.
    DEVICE void open(const bf16* matrix, int in_panel, int out_panel) {
        const int block = Panels<Tile, OUT>::slab(out_panel) * (IN / 32) + in_panel * Tile::WARPS;
        from = (const uint4*)matrix + (unsigned)(block * 128 + Tile::lane());
        slabs = Panels<Tile, OUT>::has_slab(out_panel) ? Panels<Tile, IN>::slabs(in_panel) : 0;
        UNROLL for (int s = 0; s < Tile::PREFETCH; s++) fetch(ring[s], s);
    }

    DEVICE void fetch(uint4 (&block)[4], int s) const {
        if (s >= Tile::WARPS || s >= slabs) return;
        UNROLL for (int j = 0; j < 4; j++) block[j] = load_constant(from + 128 * s + 32 * j);
    }

    DEVICE void multiply(const uint4* panel, typename Tile::Slab& sum) {
        // A block of over eight warps has too few registers to unroll a whole panel.
        constexpr int UNROLLED = Tile::WARPS > 8 ? Tile::PREFETCH : Tile::WARPS;
        KEEP_LOOP for (int first = 0; first < Tile::WARPS; first += UNROLLED) {
            UNROLL for (int i = 0; i < UNROLLED; i++) {
                const int s = first + i;
                if (s >= slabs) break;
                uint4 (&b)[4] = ring[i % Tile::PREFETCH];
                UNROLL for (int step = 0; step < 2 * Tile::BANDS; step++) {
                    const uint4 a = panel[(s * 2 * Tile::BANDS + step) * 32 + Tile::lane()];
                    if (step >= 4 && step / 2 * 16 >= rows) continue;
                    float *top = sum.row[step / 2 * 2].at, *bottom = sum.row[step / 2 * 2 + 1].at;
                    UNROLL for (int j = 0; j < 4; j++) {
                        float d[4] = {top[2 * j], top[2 * j + 1], bottom[2 * j], bottom[2 * j + 1]};
                        mma_k16(d, a.x, a.y, a.z, a.w, step % 2 ? b[j].z : b[j].x, step % 2 ? b[j].w : b[j].y);
                        top[2 * j] = d[0], top[2 * j + 1] = d[1], bottom[2 * j] = d[2], bottom[2 * j + 1] = d[3];
                    }
                }
                fetch(b, s + Tile::PREFETCH);
            }
        }
    }
};

// Multiplies IN columns by a packed [OUT, IN] matrix. `input(slab, first_time)` gives a slab of the
// operand, and `output(slab, sum)` takes one of the result. Either may hold a barrier only if its
// side is exactly one panel wide.
template <int IN, int OUT, class Tile, class Input, class Output>
DEVICE void product(const Tile& tile, const bf16* matrix, Input input, Output output) {
    using In = Panels<Tile, IN>;
    using Out = Panels<Tile, OUT>;
    // Up to two panels stay in shared memory for all outputs; more take turns in it.
    constexpr bool STAYS = In::COUNT <= 2;
    Feed<Tile, IN, OUT> feed(tile);
    feed.open(matrix, 0, 0);
    if (STAYS) {
        KEEP_LOOP for (int in = 0; in < In::COUNT; in++)
            if (In::has_slab(in)) publish<Tile>(Tile::operand(in), input(In::slab(in), true));
        sync_block();
    }
    KEEP_LOOP for (int out = 0; out < Out::COUNT; out++) {
        typename Tile::Slab sum = {};
        KEEP_LOOP for (int in = 0; in < In::COUNT; in++) {
            uint4* panel = Tile::operand((STAYS ? in : out * In::COUNT + in) % 2);
            if (!STAYS) {
                if (In::has_slab(in)) publish<Tile>(panel, input(In::slab(in), out == 0));
                sync_block();
            }
            feed.multiply(panel, sum);
            const bool more_inputs = in + 1 < In::COUNT;
            if (more_inputs || out + 1 < Out::COUNT) feed.open(matrix, more_inputs ? in + 1 : 0, more_inputs ? out : out + 1);
        }
        if (Out::has_slab(out)) output(Out::slab(out), sum);
    }
}
