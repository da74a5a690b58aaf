// For each head, a set's tokens times dropout(softmax(scale query . token)), summed.
//   mixed     wide                        the parts' sums, each divided by its own denominator; in the end the set's
//   weights   [sets + tiles, HEADS, 2]    of each part: log2 of its denominator, and the sum of its kept shares
// Block (b, run) takes windows b WARPS.. of that run, then those a grid further on; readout.cuh has
// the other shapes and the warps' work. readout_merge.cu then joins the parts.
#pragma once
#include "readout.cuh"

template <class Readout> struct ReadoutForward {
    static constexpr int THREADS = 32 * Readout::WARPS, SHARED_BYTES = Readout::SHARED_BYTES;
    static constexpr int HEADS = Readout::HEADS, WIDTH = Readout::WIDTH;
    using Cut = Parts<true>;

    Readout readout;
    Cut mixed;
    float2* weights[2];

    DEVICE void run() const {
        const RunPlan run = readout.runs[blockIdx.y];
        if (blockIdx.x * Readout::WARPS * Cut::ROWS >= run.rows[0]) return;
        const int warp = uniform(threadIdx.x / 32);
        const auto rows = Readout::tokens_of(warp), heads = Readout::heads_of(warp);
        const float to_log2 = readout.scale * LOG2_E;
        typename Readout::Tokens::Reader reader(readout.tokens, run, shared_memory() + Readout::OWN_BYTES);

        KEEP_LOOP for (int window = blockIdx.x * Readout::WARPS + warp; window * Cut::ROWS < run.rows[0]; window += gridDim.x * Readout::WARPS) {
            Walk<Cut, HEADS> walk(run, readout.tiles, readout.sets, window);
            reader.request(walk);
            KEEP_LOOP while (walk.is_live()) {
                UNROLL for (int slab = 0; slab < WIDTH / 32; slab++) heads.put(0, slab, Readout::load_head(readout.queries, walk, slab));
                sync_warp();
                typename Readout::Masks masks;
                masks.start(walk, readout.site);
                Mixture<WIDTH> mixture;
                // A finite start keeps "minus infinity minus itself" out of a step without a key.
                float largest[2] = {-1e30f, -1e30f}, total[2] = {}, kept_total[2] = {};
                const auto part = walk;

                KEEP_LOOP for (bool is_done = false; !is_done;) {
                    float scores[4] = {}, fades[2], kept[4];
                    reader.read(walk, [&](int slab, const uint4 (&tokens)[2]) {
                        multiply_slab(scores, tokens, heads.get(0, slab));
                        BOTH(r) rows.put(r, slab, tokens[r]);
                    });
                    BOTH(h) {
                        BOTH(r) scores[2 * r + h] = Readout::is_key(walk, r) ? scores[2 * r + h] * to_log2 : -infinity();
                        const float now = column_max(fmaxf(largest[h], fmaxf(scores[h], scores[2 + h])));
                        fades[h] = fast_exp2(largest[h] - now), largest[h] = now;
                        total[h] *= fades[h], kept_total[h] *= fades[h];
                        BOTH(r) {
                            const float share = fast_exp2(scores[2 * r + h] - now);
                            kept[2 * r + h] = masks.kept(share, walk.place(r), h);
                            total[h] += share, kept_total[h] += kept[2 * r + h];
                        }
                    }
                    is_done = walk.is_last();
                    walk.advance();
                    reader.request(walk);
                    mixture.scale(fades);
                    mixture.add(rows, {pack_bf16(kept[0], kept[1]), pack_bf16(kept[2], kept[3])});
                }

                const bool is_later = part.start != part.set.first_row;
                float2* own = is_later ? weights[1] + (Word)(part.start / TILE_ROWS) * HEADS : weights[0] + (Word)part.index * HEADS;
                float factors[2];
                BOTH(h) {
                    // Only a part without a key has a sum under 1.
                    const float sum = column_sum(total[h]), denominator = sum == 0.0f ? 1.0f : sum;
                    factors[h] = fast_reciprocal(denominator);
                    const float2 weight = make_float2(largest[h] + fast_log2(denominator), column_sum(kept_total[h]) * factors[h]);
                    if (quad() == 0 && part.head(h) < HEADS) own[part.head(h)] = weight;
                }
                mixture.template store<HEADS>(mixed.sum(part.index, part.set, part.start, Readout::WIDE), part, [&](Eight& values, int, int h) {
                    UNROLL for (int c = 0; c < 8; c++) values.at[c] *= h ? factors[1] : factors[0];
                });
            }
        }
    }
};
