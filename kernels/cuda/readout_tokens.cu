// The folded readout's tokens, as a tensor.
//   x, dx  [tokens, WIDTH]  f32 or bf16; dx is null in the forward pass
// Each lane reads and writes its own columns of a step's rows (warp_rows.cuh), so the warps never meet.
#pragma once
#include "plan.cuh"
#include "warp_rows.cuh"

template <int WIDTH_, int WARPS_, class X, bool ACCUMULATE> struct StoredTokens {
    static constexpr int WIDTH = WIDTH_, WARPS = WARPS_, SHARED_BYTES = 0;

    const X* x;
    X* dx;

    struct Reader {
        const StoredTokens& tokens;

        DEVICE Reader(const StoredTokens& tokens, const RunPlan&, char*) : tokens(tokens) {}

        static DEVICE uint4 packed(const bf16* from) { return *(const uint4*)from; }
        static DEVICE uint4 packed(const float* from) { return Eight::load(from).packed(); }

        template <class Walk> static DEVICE Word place(const Walk& walk, int r, int slab) {
            return (Word)walk.row(r) * WIDTH + 8 * place_in_quad() + 32 * slab;
        }

        // Asks for the step after the walk's, so that it is in the cache by then.
        template <class Walk> DEVICE void request(const Walk& walk) const {
            const int bytes = walk.is_live() ? min(walk.end - walk.first_row - 16, 16) * WIDTH * (int)sizeof(X) : 0;
            const char* first = (const char*)(tokens.x + (Word)(walk.first_row + 16) * WIDTH);
            KEEP_LOOP for (int byte = threadIdx.x % 32 * 128; byte < bytes; byte += 32 * 128) prefetch_l2(first + byte);
        }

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

        // `gradient_of(slab, two rows)` gives the gradient of what was read, for eight heads.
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
        DEVICE void end_chunk(int, const SharedRows<WIDTH>&) const {}
    };
};
