#line 2 "collect.cu"
// Joins the members' outputs into a caller's buffer: the twin of `deliver` in src/model/inference.rs.
//   outputs  [members, member_rows, pitch]  f32; `columns` of each row are in use
//   scales   [members, columns]             each target's origin and unit; null for classes
//   values   [rows, members x columns] of encodings, or [rows, columns] of mean predictions
// Block r owns row r of values, and thread t every THREADS-th column from t on.
#include "numeric.cuh"
#include "plan.cuh"

struct Collect {
    static constexpr int THREADS = 64;

    const float* outputs;
    Word member_rows;
    float* values;
    Word members, pitch, columns, predicts;
    const double* scales;
    double limit;

    DEVICE void run() const {
        float* row = values + blockIdx.x * columns * (predicts ? 1 : members);
        for (Word member = 0; member < members; member++) {
            const float* own = outputs + (member * member_rows + blockIdx.x) * pitch;
            float top = -infinity(), sum = 0.0f;
            if (predicts && !scales) {
                for (Word c = 0; c < columns; c++) top = fmaxf(top, own[c]);
                for (Word c = 0; c < columns; c++) sum += fast_exp2((own[c] - top) * LOG2_E);
            }
            for (Word c = threadIdx.x; c < columns; c += THREADS) {
                if (!predicts) {
                    row[member * columns + c] = own[c];
                    continue;
                }
                const float value = scales ? undo(scales + 2 * (member * columns + c), own[c]) : fast_exp2((own[c] - top) * LOG2_E) / sum;
                row[c] = (member ? row[c] : 0.0f) + value / members;
            }
        }
    }

    DEVICE float undo(const double* scale, float output) const {
        const double value = scale[0] + scale[1] * output;
        return float(value < -limit ? -limit : value > limit ? limit : value);
    }
};

extern "C" __global__ void __launch_bounds__(Collect::THREADS) ppe_Collect(const __grid_constant__ Collect kernel) { kernel.run(); }
