// The folded readout's tokens, made from the points where they are needed: embed.cu, and with NORM
// standardised. Neither they nor their gradient reach global memory. readout_tokens.cu explains the
// reader's methods.
//   frequencies  [FREQUENCIES, 2]
//   weight       [WIDTH, FEATURES]
//   table        [WIDTH, KINDS]
//   gradients    [runs, chunks, LEN]  with BACKWARD: those of the last two, summed over each chunk
// A warp makes the whole width of its step's rows. Backward, it leaves their gradient and their
// inputs (features, then kinds as ones) in shared memory. After each step all warps multiply these:
// warp (i, j) owns 16 rows i of the weight's and the table's gradient, and each GROUPS-th 16 columns from j.
#pragma once
#include "plan.cuh"
#include "token.cuh"
#include "warp_rows.cuh"

template <int WIDTH_, int WARPS_, int FREQUENCIES, int KINDS, bool NORM_, bool BACKWARD> struct EmbeddedTokens {
    static constexpr int WIDTH = WIDTH_, WARPS = WARPS_, SLABS = WIDTH / 32;
    static constexpr int FEATURES = (2 * FREQUENCIES + 31) / 32 * 32, INPUTS = FEATURES + (KINDS + 31) / 32 * 32;
    static constexpr int LEN = WIDTH * (FEATURES + KINDS);
    static constexpr bool NORM = NORM_;
    static constexpr int GROUPS = BACKWARD ? WARPS / (WIDTH / 16) : 1, PAIRS = (INPUTS / 16 + GROUPS - 1) / GROUPS;
    using Rows = SharedRows<WIDTH>;
    using Inputs = SharedRows<INPUTS>;
    static constexpr int KIND_PITCH = WIDTH + 4, TABLE_BYTES = KINDS * KIND_PITCH * 4;
    static constexpr int SHARED_BYTES = TABLE_BYTES + (BACKWARD ? WARPS * (Inputs::BYTES + 4) : 0);

    const Point* const* points;
    const float* values;
    const bf16* packed;
    Word len, frequencies, weight, table, channels;
    float* gradients;
    Word chunks;

    struct Reader {
        const EmbeddedTokens& op;
        const RunPlan& run;
        char* shared;
        const Point* points;
        const float* values;
        Point requested[2];
        float scales[2];  // the reciprocal deviations of the step's rows
        float d_inputs[PAIRS][2][4] = {};

        // The table's columns as rows, each with the bias if it is a point's.
        DEVICE float* kind(int column) const { return (float*)shared + column * KIND_PITCH; }
        DEVICE Inputs inputs_of(int warp) const { return {shared + TABLE_BYTES + warp * Inputs::BYTES}; }
        // Loaded as constants, they would be held in registers from step to step, and spill.
        DEVICE Eight weights(Word offset, int slab) const { return Eight::load(values + offset + (32 * slab + 8 * place_in_quad())); }

        DEVICE Reader(const EmbeddedTokens& op, const RunPlan& run, char* shared)
            : op(op), run(run), shared(shared), points(*op.points), values(op.values + op.len * run.run) {
            for (int at = threadIdx.x; at < WIDTH * KINDS; at += 32 * WARPS) {
                const float* row = values + op.table + at / KINDS * KINDS;
                kind(at % KINDS)[at / KINDS] = row[at % KINDS] + (at % KINDS >= FIRST_CHANNEL_COLUMN ? row[BIAS_COLUMN] : 0.0f);
            }
            sync_block();
        }

        template <class Walk> static DEVICE bool is_point(const Walk& walk, int r) { return walk.has(r) && walk.place(r) > 0; }

        template <class Walk> DEVICE void request(const Walk& walk) {
            BOTH(r) requested[r] = walk.is_live() && is_point(walk, r) ? points[(Word)walk.set.first_point + walk.place(r) - 1] : Point{};
        }

        DEVICE void embed(const Token (&tokens)[2], Eight (&rows)[SLABS][2]) const {
            const Inputs inputs = inputs_of(threadIdx.x / 32);
            BOTH(r) {
                const float* own = kind(tokens[r].column == NO_COLUMN ? BIAS_COLUMN : tokens[r].column) + 8 * place_in_quad();
                UNROLL for (int slab = 0; slab < SLABS; slab++) rows[slab][r] = Eight::load(own + 32 * slab);
            }
            _Pragma("unroll 2 / SLABS") for (int in = 0; in < FEATURES / 32; in++) {
                const Eight pairs = weights(op.frequencies, in);
                uint4 features[2];
                BOTH(r) features[r] = tokens[r].template features<FREQUENCIES>(pairs, 32 * in + 8 * place_in_quad());
                if (BACKWARD) BOTH(r) inputs.put(r, in, features[r]);
                UNROLL for (int slab = 0; slab < SLABS; slab++)
                    PackedPatch(op.packed + 2 * op.len * run.run + op.weight, slab * (FEATURES / 32) + in).multiply(features, rows[slab]);
            }
            UNROLL for (int in = FEATURES / 32; BACKWARD && in < INPUTS / 32; in++) {
                BOTH(r) {
                    Eight ones;
                    UNROLL for (int c = 0; c < 8; c++) ones.at[c] = tokens[r].kind(32 * in - FEATURES + 8 * place_in_quad() + c);
                    inputs.put(r, in, ones.packed());
                }
            }
        }

        DEVICE void standardise(Eight (&rows)[SLABS][2], int r) {
            float sum = 0.0f, squares = 0.0f;
            UNROLL for (int i = 0; i < 8 * SLABS; i++) sum += rows[i / 8][r].at[i % 8];
            const float mean = quad_sum(sum) * (1.0f / WIDTH);
            UNROLL for (int i = 0; i < 8 * SLABS; i++) rows[i / 8][r].at[i % 8] -= mean;
            UNROLL for (int slab = 0; slab < SLABS; slab++) squares = rows[slab][r].dot(rows[slab][r], squares);
            scales[r] = fast_rsqrt(quad_sum(squares) * (1.0f / WIDTH) + 1e-5f);
            UNROLL for (int i = 0; i < 8 * SLABS; i++) rows[i / 8][r].at[i % 8] *= scales[r];
        }

        template <class Walk> DEVICE float scale(const Walk&, int r) const { return scales[r]; }

        // A row past the part's end is made as CLS is, and gets no share and no gradient.
        template <class Walk, class Use> DEVICE void read(const Walk& walk, Use use) {
            Token tokens[2];
            BOTH(r) tokens[r] = is_point(walk, r) ? Token::of(requested[r], op.channels) : Token{0.0f, 0.0f, 0.0f, CLS_COLUMN};
            Eight rows[SLABS][2];
            embed(tokens, rows);
            if (NORM) BOTH(r) standardise(rows, r);
            UNROLL for (int slab = 0; slab < SLABS; slab++) use(slab, {rows[slab][0].packed(), rows[slab][1].packed()});
        }

        // The gradient of the embedding's result replaces the tokens in `rows`.
        template <class Walk, class Gradient> DEVICE void pull_back(const Walk&, const Rows& rows, Gradient gradient_of) const {
            UNROLL for (int slab = 0; slab < SLABS; slab++) {
                Eight gradient[2];
                gradient_of(slab, gradient);
                BOTH(r) rows.put(r, slab, gradient[r].packed());
            }
        }

        static DEVICE int band(unsigned warp) { return warp % (WIDTH / 16); }
        static DEVICE int pair(unsigned warp, int own) { return warp / (WIDTH / 16) + own * GROUPS; }

        // The whole block must call it, until no warp has worked. `rows` are the first warp's.
        DEVICE bool end_step(bool has_worked, const Rows& rows) {
            int* flags = (int*)inputs_of(WARPS).first;
            if (threadIdx.x % 32 == 0) flags[threadIdx.x / 32] = has_worked;
            sync_block();
            bool has_any = false;
            KEEP_LOOP for (int warp = 0; warp < WARPS; warp++) {
                if (!flags[warp]) continue;
                has_any = true;
                unsigned a[4], b[4];
                Rows{rows.first + warp * Rows::BYTES}.get_transposed(a, band(threadIdx.x / 32));
                UNROLL for (int own = 0; own < PAIRS; own++) {
                    if (INPUTS / 16 % GROUPS != 0 && pair(threadIdx.x / 32, own) >= INPUTS / 16) break;
                    inputs_of(warp).get_transposed(b, pair(threadIdx.x / 32, own));
                    BOTH(i) mma_k16(d_inputs[own][i], a[0], a[1], a[2], a[3], b[i], b[i + 2]);
                }
            }
            sync_block();
            return has_any;
        }

        // Hands in the chunk's sums, and starts them anew.
        DEVICE void end_chunk(int chunk) {
            float* out = op.gradients + (run.run * op.chunks + chunk) * LEN;
            // The compiler cannot see through this, so it does not hold these places in registers all along.
            const int warp = uniform(threadIdx.x / 32);
            UNROLL for (int own = 0; own < PAIRS; own++) {
                UNROLL for (int i = 0; i < 4; i++) {
                    const int row = band(warp) / 2 * 32 + quad() / 2 * 8 + band(warp) % 2 * 4 + i / 2 * 2 + quad() % 2;
                    const int col = pair(warp, own) / 2 * 32 + 8 * place_in_quad() + pair(warp, own) % 2 * 4 + i % 2 * 2;
                    float* sums = d_inputs[own][i % 2] + i / 2 * 2;
                    float* to = out + (col < FEATURES ? row * FEATURES + col : WIDTH * FEATURES + row * KINDS + col - FEATURES);
                    if (col < FEATURES + KINDS) *(float2*)to = make_float2(sums[0], sums[1]);
                    sums[0] = sums[1] = 0.0f;
                }
            }
        }
    };
};
