// The folded readout's tokens, as a tensor.
//   x, dx   [tokens, WIDTH]  f32 or bf16; dx is null in the forward pass
//   scales  [tokens]         with NORM: the reciprocal deviations that x was standardised by
// With NORM, each row of x and of dx is the first half of a row of f32 (norm.cu).
// Each lane reads and writes its own columns of a step's rows (warp_rows.cuh), so the warps never meet.
#pragma once
#include "plan.cuh"
#include "warp_rows.cuh"

template <int WIDTH_, int WARPS_, class X, bool ACCUMULATE, bool NORM_> struct StoredTokens {
    static constexpr int WIDTH = WIDTH_, WARPS = WARPS_, SHARED_BYTES = 0, PITCH = NORM_ ? 2 * WIDTH : WIDTH;
    static constexpr bool NORM = NORM_;

    const X* x;
    const float* scales;
    X* dx;

    struct Reader {
        const StoredTokens& tokens;

        DEVICE Reader(const StoredTokens& tokens, const RunPlan&, char*) : tokens(tokens) {}

        static DEVICE uint4 packed(const bf16* from) { return *(const uint4*)from; }
        static DEVICE uint4 packed(const float* from) { return Eight::load(from).packed(); }

        template <class Walk> static DEVICE Word place(const Walk& walk, int r, int slab) {
            return (Word)walk.row(r) * PITCH + 8 * place_in_quad() + 32 * slab;
        }

        // Asks for the step after the walk's, so that it is in the cache by then.
        template <class Walk> DEVICE void request(const Walk& walk) const {
            constexpr int LINE = 128 / sizeof(X), ROW_LINES = (WIDTH + LINE - 1) / LINE;
            const int lines = walk.is_live() ? min(walk.end - walk.first_row - 16, 16) * ROW_LINES : 0;
            const X* first = tokens.x + (Word)(walk.first_row + 16) * PITCH;
            KEEP_LOOP for (int line = threadIdx.x % 32; line < lines; line += 32) prefetch_l2(first + (line / ROW_LINES * PITCH + line % ROW_LINES * LINE));
        }

        template <class Walk> DEVICE float scale(const Walk& walk, int r) const { return walk.has(r) ? tokens.scales[walk.row(r)] : 0.0f; }

        // Calls `use(slab, the lane's two rows of it)`. Rows past the part's end are zeros.
        template <class Walk, class Use> DEVICE void read(const Walk& walk, Use use) const {
            constexpr int TOGETHER = 8 / sizeof(X);
            UNROLL for (int first = 0; first < WIDTH / 32; first += TOGETHER) {
                uint4 rows[TOGETHER][2];
                UNROLL for (int i = 0; i < TOGETHER && first + i < WIDTH / 32; i++)
                    BOTH(r) rows[i][r] = walk.has(r) ? packed(tokens.x + place(walk, r, first + i)) : make_uint4(0, 0, 0, 0);
                UNROLL for (int i = 0; i < TOGETHER && first + i < WIDTH / 32; i++) use(first + i, rows[i]);
            }
        }

        // `gradient_of(slab, two rows)` gives the tokens' gradient, for eight heads.
        template <class Walk, class Gradient> DEVICE void pull_back(const Walk& walk, const SharedRows<WIDTH>&, Gradient gradient_of) const {
            _Pragma("unroll 2") for (int slab = 0; slab < WIDTH / 32; slab++) {
                Eight gradient[2];
                gradient_of(slab, gradient);
                BOTH(r) {
                    if (!walk.has(r)) continue;
                    if (ACCUMULATE || walk.head(0) >= 8) gradient[r] += Eight::load(tokens.dx + place(walk, r, slab));
                    gradient[r].store(tokens.dx + place(walk, r, slab));
                }
            }
        }

        // Whether this warp should take another step.
        DEVICE bool end_step(bool has_worked, const SharedRows<WIDTH>&) const { return has_worked; }
        DEVICE void end_chunk(int) const {}
    };
};
