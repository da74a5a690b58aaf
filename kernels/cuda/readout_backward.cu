// The gradients of the folded readout's tokens and wide queries. It computes the probabilities again.
//   mixed, d_mixed  wide
//   d_queries       wide             the parts' sums; readout_merge.cu then joins them
//   log_sums        [sets, HEADS]    log2 of the softmax's denominator
//   totals          [sets, LANES]    each head's sum of kept probabilities; `d_totals` is its gradient
// Standardised tokens get the gradient of the rows that they were made from.
// Block (b, run) takes chunk b of that run, which is a window for each warp, then those a grid further
// on; readout.cuh has the other shapes and the warps' work. Between steps, the tokens' reader may join
// the warps.
#pragma once
#include "readout.cuh"

template <class Readout, int LANES> struct ReadoutBackward {
    static constexpr int THREADS = 32 * Readout::WARPS, SHARED_BYTES = Readout::SHARED_BYTES;
    static constexpr int HEADS = Readout::HEADS, WIDTH = Readout::WIDTH;
    static constexpr bool NORM = Readout::Tokens::NORM;
    using Cut = Parts<false>;
    using Place = Walk<Cut, HEADS>;
    using Rows = typename Readout::Rows;

    Readout readout;
    Cut d_queries;
    const bf16 *mixed, *d_mixed;
    const float *log_sums, *totals, *d_totals;

    // What a lane's two heads have in common with all of a set's tokens.
    struct Heads {
        typename Readout::Masks masks;
        // A kept probability's gradient is `d_totals` plus d_mixed . token; `overlaps` is their mean.
        float log_sums[2], d_totals[2], overlaps[2];
        // This lane's sum of the scores' gradients so far, as they were rounded.
        float d_scores[2];
        // With NORM: the sums along the wide query, and along d_mixed.
        float2 levels[2];
    };

    // Puts eight heads' queries in the first rows of `wide`, and their d_mixed in the others.
    DEVICE Heads start(const Place& walk, const Rows& wide) const {
        const Word head = (Word)walk.index * LANES + min(walk.first_head + quad(), HEADS - 1);
        const float total = totals[head], d_total = d_totals[head];
        float overlap = 0.0f, levels[4] = {};
        sync_warp();
        _Pragma("unroll 4") for (int slab = 0; slab < WIDTH / 32; slab++) {
            const uint4 rows[2] = {Readout::load_head(readout.queries, walk, slab), Readout::load_head(d_mixed, walk, slab)};
            overlap = Eight::of(rows[1]).dot(Eight::of(Readout::load_head(mixed, walk, slab)), overlap);
            if (NORM) multiply_slab(levels, rows, make_uint4(TWO_ONES, TWO_ONES, TWO_ONES, TWO_ONES));
            BOTH(r) wide.put(r, slab, rows[r]);
        }
        overlap = fmaf(d_total, total, quad_sum(overlap));
        if (place_in_quad() == 0) *wide.template block<float4>(quad(), Rows::SPARE) = make_float4(d_total, overlap, levels[0], levels[2]);
        sync_warp();

        Heads heads = {};
        heads.masks.start(walk, readout.site);
        BOTH(h) {
            const float4 terms = *wide.template block<float4>(2 * place_in_quad() + h, Rows::SPARE);
            heads.d_totals[h] = terms.x, heads.overlaps[h] = terms.y, heads.levels[h] = make_float2(terms.z, terms.w);
            heads.log_sums[h] = walk.head(h) < HEADS ? log_sums[(Word)walk.index * HEADS + walk.head(h)] : infinity();
        }
        return heads;
    }

    template <class Reader>
    DEVICE void step(const Place& walk, Heads& heads, Reader& reader, const Rows& rows, const Rows& wide, Mixture<WIDTH>& mixture) const {
        float scores[4] = {}, d_kept[4] = {}, slopes[4], kept[4];
        reader.read(walk, [&](int slab, const uint4 (&tokens)[2]) {
            multiply_slab(scores, tokens, wide.get(0, slab)), multiply_slab(d_kept, tokens, wide.get(1, slab));
            BOTH(r) rows.put(r, slab, tokens[r]);
        });
        UNROLL for (int i = 0; i < 4; i++) {
            const int r = i / 2, h = i % 2;
            const float share = Readout::is_key(walk, r) ? fast_exp2(scores[i] * (readout.scale * LOG2_E) - heads.log_sums[h]) : 0.0f;
            kept[i] = heads.masks.kept(share, walk.place(r), h);
            slopes[i] = fmaf(kept[i], d_kept[i] + heads.d_totals[h], -share * heads.overlaps[h]) * readout.scale;
        }
        const unsigned d_scores[2] = {pack_bf16(slopes[0], slopes[1]), pack_bf16(slopes[2], slopes[3])};
        const unsigned shares[2] = {pack_bf16(kept[0], kept[1]), pack_bf16(kept[2], kept[3])};
        BOTH(r) heads.d_scores[0] += low_half(d_scores[r]), heads.d_scores[1] += high_half(d_scores[r]);
        mixture.add(rows, d_scores);
        // A token's gradient is a sum of wide rows. So the two means that a norm's gradient needs, of that and
        // of its product with the token, follow from those rows' levels and from their products above.
        float scales[2], offsets[2], trends[2];
        UNROLL for (int r = 0; NORM && r < 2; r++) {
            float level = 0.0f, trend = 0.0f;
            BOTH(h) {
                const float d_score = h ? high_half(d_scores[r]) : low_half(d_scores[r]), share = h ? high_half(shares[r]) : low_half(shares[r]);
                level = fmaf(d_score, heads.levels[h].x, fmaf(share, heads.levels[h].y, level));
                trend = fmaf(d_score, scores[2 * r + h], fmaf(share, d_kept[2 * r + h], trend));
            }
            scales[r] = reader.scale(walk, r);
            offsets[r] = quad_sum(level) * (scales[r] * (-1.0f / WIDTH)), trends[r] = quad_sum(trend) * (scales[r] * (-1.0f / WIDTH));
        }
        reader.pull_back(walk, rows, [&](int slab, Eight (&gradient)[2]) {
            UNROLL for (int pair = 0; pair < 2; pair++) {
                unsigned b[4];
                wide.get_transposed(b, 2 * slab + pair);
                UNROLL for (int i = 0; i < 2; i++) {
                    float d[4] = {};
                    mma_k16(d, d_scores[0], d_scores[1], shares[0], shares[1], b[i], b[i + 2]);
                    UNROLL for (int e = 0; e < 4; e++) gradient[e / 2].at[4 * pair + 2 * i + e % 2] = d[e];
                }
            }
            UNROLL for (int r = 0; NORM && r < 2; r++) {
                const Eight token = Eight::of(rows.own(r, slab));
                UNROLL for (int c = 0; c < 8; c++) gradient[r].at[c] = fmaf(token.at[c], trends[r], fmaf(gradient[r].at[c], scales[r], offsets[r]));
            }
        });
    }

    // The gradients of a set's scores add up to zero, so its tokens may be measured from any point. From
    // their mixture, what they have in common does not magnify the rounding of those gradients.
    DEVICE void finish(const Place& walk, const Heads& heads, const Mixture<WIDTH>& mixture) const {
        const float sums[2] = {column_sum(heads.d_scores[0]), column_sum(heads.d_scores[1])};
        mixture.template store<HEADS>(d_queries.sum(walk.index, walk.set, walk.start, Readout::WIDE), walk, [&](Eight& values, int place, int h) {
            const Eight origin = Eight::load(mixed + (Word)walk.index * Readout::WIDE + place);
            UNROLL for (int c = 0; c < 8; c++) values.at[c] = fmaf(h ? -sums[1] : -sums[0], origin.at[c], values.at[c]);
        });
    }

    DEVICE void run() const {
        constexpr int CHUNK_ROWS = Readout::WARPS * Cut::ROWS;
        const RunPlan run = readout.runs[blockIdx.y];
        if (blockIdx.x * CHUNK_ROWS >= run.rows[0]) return;
        const int warp = uniform(threadIdx.x / 32);
        const Rows rows = Readout::tokens_of(warp), wide = Readout::heads_of(warp);
        typename Readout::Tokens::Reader reader(readout.tokens, run, shared_memory() + Readout::OWN_BYTES);

        KEEP_LOOP for (int chunk = blockIdx.x; chunk * CHUNK_ROWS < run.rows[0]; chunk += gridDim.x) {
            Place walk(run, readout.tiles, readout.sets, chunk * Readout::WARPS + warp);
            Heads heads = {};
            Mixture<WIDTH> mixture;
            reader.request(walk);
            bool has_worked;
            KEEP_LOOP do {
                has_worked = walk.is_live();
                if (!has_worked) continue;
                if (walk.is_first()) heads = start(walk, wide), mixture = {};
                step(walk, heads, reader, rows, wide, mixture);
                if (walk.is_last()) finish(walk, heads, mixture);
                walk.advance();
                reader.request(walk);
            } while (reader.end_step(has_worked, Readout::tokens_of(0)));
            reader.end_chunk(chunk);
        }
    }
};
