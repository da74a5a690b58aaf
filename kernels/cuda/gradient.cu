// Partial gradients of every parameter: dy^T x over one chunk of one run's rows.
//   dy  [rows, outputs]  bf16
//   x   [rows, inputs]   bf16; or tokens, whose features are computed straight into fragments;
//                        or a table's bands, which are only summed
//   totals   [rows]           for one HEAD of a readout: the bias's factor, in place of 1; null for zeros
//   squares  [runs, patches]  of the matrices whose whole gradient is one chunk
// Block (piece, run) owns one square of up to SIDE x SIDE of one parameter, in one chunk. Warp
// (i, j) owns half i of its rows and its columns 32j..32j+32, and band j of that half of the bias.
// Rows arrive 32 at a time through STAGES buffers, their 16-byte pieces swizzled by the row.
#pragma once
#include "chunks.cuh"
#include "token.cuh"

enum Kind { TENSOR, FOURIER, KINDS, BANDS, KINDS_AND_COORDINATES, HEAD };

// The twin of `Piece` in kernels/src/ops/gradient/cuda.rs. In each pair, 0 is for dy and 1 for x.
struct Piece {
    const bf16* dy;
    const void* x;
    const float* totals;
    int totals_pitch, inputs;
    int kind, space, pitch[2], first[2], count[2];
    unsigned weight, bias;
    int frozen[2], frequencies, frequency_count;
    unsigned table, matrix, table_terms[2];
    int chunk;
    unsigned first_patch;
};

// Without COORDINATES, no piece has them, and their code is left out.
template <class Chunking, int SIDE, int STAGES, bool COORDINATES> struct PartialGradients {
    static constexpr int THREADS = 2 * SIDE, STEP = 32, HALF_BANDS = SIDE / 32;
    static constexpr int OPERAND_BYTES = STEP * SIDE * 2, SHARED_BYTES = STAGES * 2 * OPERAND_BYTES;
    static constexpr unsigned NONE = 0xffffffffu;

    Chunking chunks;
    const Piece* pieces;
    float* squares;
    Word patch_count;
    const float* values;
    Word len;

    static DEVICE char* operand(int stage, int which) { return shared_memory() + (2 * stage + which) * OPERAND_BYTES; }
    static DEVICE char* place(char* operand, int row, int piece) { return operand + row * SIDE * 2 + (piece ^ row % 8) * 16; }

    // For an operand `gain z + shift`: from dy^T z and the column sums of dy to the matrix's gradient.
    // Each 32 rows of the matrix also give one term of the gradients of the gain and of the shift.
    template <Kind KIND> static DEVICE void through_norm(const Piece& job, const float* weights, float (&sums)[HALF_BANDS][4][4], const float (&bias)[4], float* out) {
        const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, width = job.inputs;
        const int top = warp / HALF_BANDS * (SIDE / 2), left = warp % HALF_BANDS * 32;
        float* totals = (float*)shared_memory() + top + g;
        sync_block();
        if (t == 0) totals[left / 2] = bias[0], totals[left / 2 + 8] = bias[2];
        sync_block();
        UNROLL for (int first = 0; first < SIDE / 2; first += 32) {
            if (top + first >= job.count[0] || left >= job.count[1]) break;
            const int output = job.first[0] + top + first;
            float* term = out + (output == 0 ? job.table_terms[0] : job.table_terms[1] + (output / 32 - 1) * 2 * width);
            // Constant offsets from these take fewer registers than an address for each value.
            const int first_input = job.first[1] + left + 2 * t;
            const float *gains = weights + job.table + first_input, *matrix = weights + job.matrix + (Word)(output + g) * width + first_input;
            term += first_input;
            UNROLL for (int c = 0; c < 8; c++) {
                const int input = c / 2 * 8 + c % 2;
                const float gain = gains[input], shift = (gains + width)[input];
                float d_gain = 0.0f, d_shift = 0.0f;
                UNROLL for (int r = 0; r < 4; r++) {
                    if (KIND == HEAD && top + first + 8 * r >= job.count[0]) break;
                    const float weight = (matrix + 8 * r * width)[input], total = totals[first + 8 * r];
                    float& sum = sums[first / 16 + r / 2][c / 2][r % 2 * 2 + c % 2];
                    d_gain = fmaf(weight, sum, d_gain), d_shift = fmaf(weight, total, d_shift);
                    sum = fmaf(gain, sum, shift * total);
                }
                UNROLL for (int lanes = 4; lanes < 32; lanes *= 2) d_gain += shuffle_xor(d_gain, lanes), d_shift += shuffle_xor(d_shift, lanes);
                if (g == 0) term[input] = d_gain, (term + width)[input] = d_shift;
            }
        }
    }

    // The sum of squares of each patch that the warp has, in an order that does not depend on SIDE.
    static DEVICE void square(const Piece& job, const float (&sums)[HALF_BANDS][4][4], int top, int left, float* squares) {
        UNROLL for (int first = 0; first < SIDE / 2; first += 32) {
            if (top + first >= job.count[0] || left >= job.count[1]) break;
            float sum = 0.0f;
            UNROLL for (int i = 0; i < 32; i++) {
                const float value = sums[first / 16 + i / 16][i / 4 % 4][i % 4];
                sum = fmaf(value, value, sum);
            }
            UNROLL for (int lanes = 1; lanes < 32; lanes *= 2) sum += shuffle_xor(sum, lanes);
            if (threadIdx.x % 32 == 0) squares[job.first_patch + (job.first[0] + top + first) / 32 * (job.inputs / 32) + (job.first[1] + left) / 32] = sum;
        }
    }

    // `squares` is null unless these rows are all of the run's.
    template <Kind KIND> DEVICE void multiply(const Piece& job, const float* weights, Word first_row, int rows, float* out, float* squares = nullptr) const {
        const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, g = lane / 4, t = lane % 4;
        const int top = warp / HALF_BANDS * (SIDE / 2), own_band = warp % HALF_BANDS, left = 32 * own_band;
        constexpr bool IS_STORED = KIND == TENSOR || KIND == HEAD;
        const bool has_columns = top < job.count[0] && left < job.count[1], has_bias = job.bias != NONE;
        const bool is_normed = IS_STORED && job.table != NONE, sums_dy = (has_bias || is_normed) && top + 16 * own_band < job.count[0];

        const int copied_row = threadIdx.x / (SIDE / 8), copied_piece = threadIdx.x % (SIDE / 8);
        const bf16* const from[2] = {job.dy + first_row * job.pitch[0] + job.first[0] + 8 * copied_piece,
                                     (const bf16*)job.x + first_row * job.pitch[1] + job.first[1] + 8 * copied_piece};
        const auto request = [&](int step, int stage) {
            UNROLL for (int i = 0; i < (IS_STORED ? 4 : 2); i++) {
                const int which = i / 2, row = copied_row + i % 2 * 16;
                const bool live = step * STEP + row < rows && 8 * copied_piece < job.count[which];
                const bf16* source = from[which] + (Word)(step * STEP + row) * job.pitch[which];
                cp_async_16(place(operand(stage, which), row, copied_piece), live ? source : job.dy, live);
            }
            if (!IS_STORED && threadIdx.x < STEP) {
                const bool live = step * STEP + threadIdx.x < rows;
                cp_async_16((Token*)operand(stage, 1) + threadIdx.x, (const Token*)job.x + (live ? first_row + step * STEP + threadIdx.x : 0), live);
            }
            cp_async_commit();
        };
        UNROLL for (int step = 0; step < STAGES - 1; step++) request(step, step);

        // This lane's column of x in each of the warp's four blocks of eight.
        const int column = job.first[1] + left + g;
        float2 frequencies[4];
        if (KIND == FOURIER) {
            UNROLL for (int j = 0; j < 4; j++) {
                const int index = min(column / 2 + 4 * j, job.frequency_count - 1);
                frequencies[j] = ((const float2*)(weights + job.frequencies))[index];
            }
        }
        const float quarter_turn = g % 2 ? 0.0f : 1.5707963267948966f;
        const auto feature = [&](const Token& token, int j) {
            if (KIND == FOURIER) return fast_sin(fmaf(token.is_point, quarter_turn, token.angle(frequencies[j].x, frequencies[j].y)));
            if (KIND == KINDS_AND_COORDINATES && column + 8 * j >= job.inputs - 2) return g % 2 ? token.death : token.birth;
            return token.kind(column + 8 * j);
        };

        float sums[HALF_BANDS][4][4] = {}, bias[4] = {};
        int stage = 0;
        KEEP_LOOP for (int step = 0; step * STEP < rows; step++) {
            cp_async_wait<STAGES - 2>();
            sync_block();
            request(step + STAGES - 1, stage == 0 ? STAGES - 1 : stage - 1);
            if (has_columns || sums_dy) {
                UNROLL for (int first = 0; first < STEP; first += 16) {
                    unsigned b[2][4];
                    if (IS_STORED) {
                        UNROLL for (int i = 0; i < 2; i++) ldmatrix_x4_trans(b[i], place(operand(stage, 1), first + lane % 16, left / 8 + 2 * i + lane / 16));
                    } else {
                        UNROLL for (int half = 0; half < 2; half++) {
                            const Token* pair = (const Token*)operand(stage, 1) + first + 8 * half + 2 * t;
                            const Token even = pair[0], odd = pair[1];
                            UNROLL for (int j = 0; j < 4; j++) b[j / 2][j % 2 * 2 + half] = pack_bf16(feature(even, j), feature(odd, j));
                        }
                    }
                    const auto load_band = [&](unsigned (&a)[4], int band) {
                        ldmatrix_x4_trans(a, place(operand(stage, 0), first + lane % 8 + lane / 16 * 8, top / 8 + 2 * band + lane / 8 % 2));
                    };
                    unsigned a[4];
                    UNROLL for (int band = 0; band < HALF_BANDS; band++) {
                        load_band(a, band);
                        UNROLL for (int j = 0; j < 4; j++) mma_k16(sums[band][j], a[0], a[1], a[2], a[3], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
                    }
                    if (IS_STORED && sums_dy) {
                        const auto total = [&](int row) { return job.totals && row < rows ? job.totals[(first_row + row) * job.totals_pitch] : 0.0f; };
                        const auto factors = [&](int row) { return KIND == HEAD ? pack_bf16(total(row), total(row + 1)) : TWO_ONES; };
                        load_band(a, own_band);
                        mma_k16(bias, a[0], a[1], a[2], a[3], factors(step * STEP + first + 2 * t), factors(step * STEP + first + 2 * t + 8));
                    }
                }
            }
            stage = stage == STAGES - 1 ? 0 : stage + 1;
        }
        cp_async_wait<0>();
        if (is_normed) through_norm<KIND>(job, weights, sums, bias, out);
        if (squares && job.first_patch != NONE) square(job, sums, top, left, squares);

        UNROLL for (int r = 0; r < 2 * HALF_BANDS; r++) {
            const int row = top + 8 * r + g;
            if (row >= job.count[0]) continue;
            const int output = job.first[0] + row;
            UNROLL for (int j = 0; j < 4; j++) {
                const int own = left + 8 * j + 2 * t, input = job.first[1] + own;
                const bool is_padding = KIND == FOURIER && input / 2 >= job.frequency_count;
                const float2 pair = is_padding ? make_float2(0.0f, 0.0f) : make_float2(sums[r / 2][j][r % 2 * 2], sums[r / 2][j][r % 2 * 2 + 1]);
                if (own < job.count[1]) *(float2*)(out + job.weight + (Word)output * job.inputs + input) = pair;
            }
            if (has_bias && r / 2 == own_band && t == 0) out[job.bias + output] = output >= job.frozen[0] && output < job.frozen[1] ? 0.0f : bias[r % 2 * 2];
        }
    }

    // One thread owns one column.
    static DEVICE void add_bands(const Piece& job, Word first_row, int rows, float* out) {
        if (threadIdx.x >= job.count[1]) return;
        const int column = job.first[1] + threadIdx.x, bands = (rows + 15) / 16;
        const float* from = (const float*)job.x + first_row / 16 * job.pitch[1] + column;
        float sum = 0.0f;
        KEEP_LOOP for (int first = 0; first < bands; first += 32) {
            float parts[32];
            UNROLL for (int i = 0; i < 32; i++) parts[i] = first + i < bands ? from[(Word)(first + i) * job.pitch[1]] : 0.0f;
            UNROLL for (int i = 0; i < 32; i++) sum += parts[i];
        }
        out[job.weight + column] = sum;
    }

    DEVICE void run() const {
        const Piece job = pieces[blockIdx.x];
        const RunPlan* plan = chunks.runs + blockIdx.y;
        const int all_rows = plan->rows[job.space];
        if (plan->rows[SETS] == 0) return;
        // A run whose sets have no rows still gets a first chunk, of zeros.
        if (job.chunk > 0 && job.chunk >= Chunking::count(all_rows)) return;
        const int height = all_rows > 0 ? Chunking::height(all_rows) : 0, rows = min(height, all_rows - job.chunk * height);
        const Word first_row = plan->first_row[job.space] + job.chunk * height;
        const float* weights = values + plan->run * len;
        float* out = chunks.of(plan->run, job.chunk);
        float* own_squares = rows == all_rows ? squares + plan->run * patch_count : nullptr;
        if (job.kind == TENSOR) multiply<TENSOR>(job, weights, first_row, rows, out, own_squares);
        else if (job.kind == HEAD) multiply<HEAD>(job, weights, first_row, rows, out, own_squares);
        else if (job.kind == FOURIER) multiply<FOURIER>(job, weights, first_row, rows, out);
        else if (job.kind == KINDS) multiply<KINDS>(job, weights, first_row, rows, out);
        else if (COORDINATES && job.kind == KINDS_AND_COORDINATES) multiply<KINDS_AND_COORDINATES>(job, weights, first_row, rows, out);
        else add_bands(job, first_row, rows, out);
    }
};
