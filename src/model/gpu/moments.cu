#line 2 "moments.cu"
// Adds a batch's summaries to each run's moments: the twin of `Moments::add` in src/model/summary.rs.
//   values  [rows, cols]     f32
//   parts   [runs, 2]        each run's first row, and its count of rows
//   sums    [runs, 3, cols]  f64: of the values, of their squares, and how many pass `least`
// Thread t of block (b, run) owns column b THREADS + t, and takes the rows in order, as the host does.
#include "numeric.cuh"
#include "plan.cuh"

struct AddMoments {
    static constexpr int THREADS = 128;

    const float* values;
    Word cols;
    const unsigned* parts;
    double* sums;
    double least;

    DEVICE void run() const {
        const Word col = blockIdx.x * THREADS + threadIdx.x, first = parts[2 * blockIdx.y], rows = parts[2 * blockIdx.y + 1];
        if (col >= cols) return;
        double* own = sums + blockIdx.y * 3 * cols + col;
        double sum = own[0], square = own[cols], present = own[2 * cols];
        for (Word at = first * cols + col; at < (first + rows) * cols; at += cols) {
            const double value = values[at];
            sum += value, square += value * value, present += value > least || value < -least;
        }
        own[0] = sum, own[cols] = square, own[2 * cols] = present;
    }
};

extern "C" __global__ void __launch_bounds__(AddMoments::THREADS) ppe_AddMoments(const __grid_constant__ AddMoments kernel) { kernel.run(); }
