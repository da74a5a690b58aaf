#line 2 "collect.cu"
// Joins the members' outputs into a caller's buffer: the twin of `deliver` in src/model/inference.rs.
//   outputs  [members, member_rows, pitch]  f32; `columns` of each row are in use
//   scales   [members, columns]             each target's origin and unit; null for classes
//   terms    [columns]                      of a blend without a ridge head; null for a plain mean
//   values   [rows, members x columns] of encodings, or [rows, columns] of predictions
// Block r owns row r of values, and thread t every THREADS-th column from t on.
#include "numeric.cuh"
#include "plan.cuh"

// The network's part of `Term` in src/model/blend.rs.
struct Term {
    double base, blind, weight, least, most;
};

struct Collect {
    static constexpr int THREADS = 64;

    const float* outputs;
    Word member_rows;
    float* values;
    Word members, pitch, columns, predicts;
    const double* scales;
    double limit;
    const Term* terms;
    Word multilabel;

    DEVICE void run() const {
        float* row = values + blockIdx.x * columns * (predicts ? 1 : members);
        const auto put = [&](Word c, float value) { row[c] = value; };
        if (predicts && terms) return predict([&](Word c) { return blended(c); }, put);
        for (Word member = 0; member < members; member++) {
            const auto add = [&](Word c, float value) { row[c] = (member ? row[c] : 0.0f) + value / members; };
            if (predicts) predict([&](Word c) { return score(member, c); }, add);
            else for (Word c = threadIdx.x; c < columns; c += THREADS) row[member * columns + c] = output(member, c);
        }
    }

    // Visits this thread's columns: a target's score, the sigmoid of a label's, or the softmax of the classes' scores.
    template <class Score, class Visit> DEVICE void predict(Score score, Visit visit) const {
        float top = -infinity(), sum = 0.0f;
        for (Word c = 0; !scales && c < columns; c++) top = fmaxf(top, score(c));
        for (Word c = 0; !scales && c < columns; c++) sum += fast_exp2((score(c) - top) * LOG2_E);
        for (Word c = threadIdx.x; c < columns; c += THREADS) {
            const float own = score(c);
            visit(c, !scales ? fast_exp2((own - top) * LOG2_E) / sum : multilabel ? 1.0f / (1.0f + fast_exp2(-own * LOG2_E)) : own);
        }
    }

    DEVICE float output(Word member, Word c) const { return outputs[(member * member_rows + blockIdx.x) * pitch + c]; }

    DEVICE float score(Word member, Word c) const {
        if (!scales) return output(member, c);
        const double* scale = scales + 2 * (member * columns + c);
        return within(scale[0] + scale[1] * output(member, c), -limit, limit);
    }

    // Logits serve for log probabilities, since they differ by a constant that the softmax takes out.
    DEVICE float blended(Word c) const {
        float mean = 0.0f;
        for (Word member = 0; member < members; member++) mean += score(member, c) / members;
        const Term term = terms[c];
        return within(term.base + term.weight * (mean - term.blind), term.least, term.most);
    }

    DEVICE static float within(double value, double least, double most) { return float(value < least ? least : value > most ? most : value); }
};

extern "C" __global__ void __launch_bounds__(Collect::THREADS) ppe_Collect(const __grid_constant__ Collect kernel) { kernel.run(); }
