// The instructions that use one thread's registers alone.
#include "machine.h"

namespace emulator::ptx {

static Bits low_bits(unsigned count) { return count < 64 ? (Bits(1) << count) - 1 : ~Bits(0); }

// bfe: value, first bit, length. A signed field repeats its top bit.
static Bits extract_field(const Machine& m) {
    const unsigned length = std::min(m.word(3) & 255, 64u);
    return length ? Type{m.step->type.kind, (unsigned char)length}.extend(m.integer(1) >> std::min(m.word(2) & 255, 64u)) : 0;
}

// bfi: field, base, first bit, length.
static Bits insert_field(const Machine& m) {
    const unsigned first = m.word(3) & 255;
    if (first >= 64) return m.bits(2);
    const Bits field = low_bits(m.word(4) & 255) << first;
    return (m.bits(2) & ~field) | (m.bits(1) << first & field);
}

static Bits joined_words(const Machine& m) { return Bits(m.word(2)) << 32 | m.word(1); }

// prmt: each nibble of the selector picks one of eight bytes, or with its top bit that byte's sign.
static Bits permute_bytes(const Machine& m) {
    Bits result = 0;
    for (int i = 0; i < 4; i++) {
        const unsigned selector = m.word(3) >> 4 * i, byte = joined_words(m) >> 8 * (selector & 7) & 255;
        result |= Bits(selector & 8 ? byte / 128 * 255 : byte) << 8 * i;
    }
    return result;
}

static Bits leading_zeros(const Machine& m) { return m.step->type.bits - (m.integer(1) ? 64 - __builtin_clzll(m.integer(1)) : 0); }

static Bits reversed_bits(const Machine& m) {
    Bits result = 0;
    for (int i = 0; i < m.step->type.bits; i++) result = result << 1 | (m.bits(1) >> i & 1);
    return result;
}

static Bits whole_product(const Machine& m) { return Bits(m.integer(1)) * Bits(m.integer(2)); }
static Bits high_product(const Machine& m) { return (unsigned __int128)m.integer(1) * m.integer(2) >> m.step->type.bits; }

const Actions INTEGER_ACTIONS = {
    {"add", GIVES(m.bits(1) + m.bits(2))},
    {"sub", GIVES(m.bits(1) - m.bits(2))},
    {"neg", GIVES(-m.bits(1))},
    {"abs", GIVES(m.integer(1) < 0 ? -m.bits(1) : m.bits(1))},
    {"mul.lo", GIVES(m.bits(1) * m.bits(2))},
    {"mul.wide", GIVES(whole_product(m))},
    {"mul.hi", GIVES(high_product(m))},
    {"mad.lo", GIVES(m.bits(1) * m.bits(2) + m.bits(3))},
    {"mad.wide", GIVES(whole_product(m) + m.bits(3))},
    {"mad.hi", GIVES(high_product(m) + m.bits(3))},
    {"div", GIVES(m.integer(1) / m.integer(2))},
    {"rem", GIVES(m.integer(1) % m.integer(2))},
    {"min", GIVES(std::min(m.integer(1), m.integer(2)))},
    {"max", GIVES(std::max(m.integer(1), m.integer(2)))},

    {"and", GIVES(m.bits(1) & m.bits(2))},
    {"or", GIVES(m.bits(1) | m.bits(2))},
    {"xor", GIVES(m.bits(1) ^ m.bits(2))},
    {"not", GIVES(~m.bits(1))},
    {"shl", GIVES(m.word(2) < 64 ? m.bits(1) << m.word(2) : 0)},
    {"shr", GIVES(m.integer(1) >> std::min(m.word(2), 64u))},
    {"shf.l.wrap", GIVES(joined_words(m) << m.word(3) % 32 >> 32)},
    {"shf.r.wrap", GIVES(joined_words(m) >> m.word(3) % 32)},
    {"bfe", GIVES(extract_field(m))},
    {"bfi", GIVES(insert_field(m))},
    {"prmt", GIVES(permute_bytes(m))},
    {"popc", GIVES(__builtin_popcountll(m.integer(1)))},
    {"clz", GIVES(leading_zeros(m))},
    {"brev", GIVES(reversed_bits(m))},
    {"bfind.shiftamt", GIVES(m.integer(1) > 0 ? leading_zeros(m) : ~Bits(0))},

    {"setp.eq", GIVES(m.integer(1) == m.integer(2))},
    {"setp.ne", GIVES(m.integer(1) != m.integer(2))},
    {"setp.lt", GIVES(m.integer(1) < m.integer(2))},
    {"setp.le", GIVES(m.integer(1) <= m.integer(2))},
    {"setp.gt", GIVES(m.integer(1) > m.integer(2))},
    {"setp.ge", GIVES(m.integer(1) >= m.integer(2))},
};

#define A m.real<Real>(1)
#define B m.real<Real>(2)

template <class Real> static Actions real_actions(Actions own) {
    own.insert({
        {"add", GIVES_REAL(A + B)},
        {"sub", GIVES_REAL(A - B)},
        {"mul", GIVES_REAL(A * B)},
        {"div", GIVES_REAL(A / B)},
        {"fma", GIVES_REAL(std::fma(A, B, m.real<Real>(3)))},
        {"rcp", GIVES_REAL(1 / A)},
        {"sqrt", GIVES_REAL(std::sqrt(A))},
        {"neg", GIVES_REAL(-A)},
        {"abs", GIVES_REAL(std::fabs(A))},
        {"copysign", GIVES_REAL(std::copysign(B, A))},
        {"min", GIVES_REAL(std::isnan(B) || A < B ? A : B)},
        {"max", GIVES_REAL(std::isnan(B) || A > B ? A : B)},

        {"setp.eq", GIVES(A == B)},
        {"setp.ne", GIVES(A < B || A > B)},
        {"setp.lt", GIVES(A < B)},
        {"setp.le", GIVES(A <= B)},
        {"setp.gt", GIVES(A > B)},
        {"setp.ge", GIVES(A >= B)},
        // These are true as well if either is NaN.
        {"setp.equ", GIVES(!(A < B || A > B))},
        {"setp.neu", GIVES(A != B)},
        {"setp.ltu", GIVES(!(A >= B))},
        {"setp.leu", GIVES(!(A > B))},
        {"setp.gtu", GIVES(!(A <= B))},
        {"setp.geu", GIVES(!(A < B))},
        {"setp.nan", GIVES(std::isunordered(A, B))},
        {"setp.num", GIVES(!std::isunordered(A, B))},
    });
    return own;
}

const Actions F32_ACTIONS = [] {
    using Real = float;
    return real_actions<Real>({
        {"ex2.approx", GIVES_REAL(fast_exp2(A))},
        {"lg2.approx", GIVES_REAL(fast_log2(A))},
        {"rcp.approx", GIVES_REAL(fast_reciprocal(A))},
        {"rsqrt.approx", GIVES_REAL(fast_rsqrt(A))},
        {"sqrt.approx", GIVES_REAL(fast_sqrt(A))},
        {"sin.approx", GIVES_REAL(fast_sin(A))},
        {"cos.approx", GIVES_REAL(fast_cos(A))},
        {"tanh.approx", GIVES_REAL(std::tanh(A))},
        {"div.approx", GIVES_REAL(A * fast_reciprocal(B))},
    });
}();

// The approximation has only an upper word.
const Actions F64_ACTIONS = real_actions<double>({{"rcp.approx", GIVES(m.to_bits(1 / m.real<double>(1)) >> 32 << 32)}});

#undef A
#undef B

// cvt. A long double holds every source exactly, so the result is rounded once.
template <bool TO_WHOLE_NUMBER> static void convert(Machine& m) {
    const Type from = m.step->source_type, to = m.step->type;
    const bool integers = from.kind <= Type::signed_integer && to.kind <= Type::signed_integer;
    if (integers && !m.step->saturate) return m.set(0, to.extend(from.extend(m.bits(1))));
    if (to.kind == Type::bf16) return m.set(0, to.bits == 32 ? pack_bf16(m.real<float>(2), m.real<float>(1)) : pack_bf16(m.real<float>(1), 0));

    long double value = from.kind == Type::bf16   ? m.from_bits<float>(m.word(1) << 16)
                        : from.kind != Type::real ? (long double)m.integer(1)
                        : from.bits == 32         ? m.real<float>(1) : m.real<double>(1);
    if (TO_WHOLE_NUMBER) value = std::rint(value);
    if (to.kind == Type::real) return to.bits == 32 ? m.set_real<float>(value) : m.set_real<double>(value);
    const bool has_sign = to.kind == Type::signed_integer;
    const long double largest = low_bits(to.bits - has_sign);
    m.set(0, std::isnan(value) ? 0 : __int128(std::clamp(value, has_sign ? -largest - 1 : 0, largest)));
}

static void pack_parts(Machine& m) {
    const int count = m.step->count, bits = m.step->type.bits / count;
    Bits whole = 0;
    for (int i = 0; i < count; i++) whole |= (m.bits(1 + i) & low_bits(bits)) << i * bits;
    m.set(0, whole);
}

static void unpack_parts(Machine& m) {
    const int count = m.step->count, bits = m.step->type.bits / count;
    const Bits whole = m.bits(count);
    for (int i = 0; i < count; i++) m.set(i, whole >> i * bits);
}

// The parser turns a mov of a vector into pack or unpack, and a call and its return into mov and bra.
const Actions MOVING_ACTIONS = {
    {"mov", GIVES(m.bits(1))},
    {"pack", pack_parts},
    {"unpack", unpack_parts},
    {"selp", GIVES(m.predicate(3) ? m.bits(1) : m.bits(2))},
    {"cvt", convert<false>},
    {"cvt.whole", convert<true>},
    {"bra", [](Machine& m) { m.next = &m.program->steps[m.bits(0)]; }},
    {"exit", [](Machine& m) { m.next = nullptr; }},
    {"trap", [](Machine& m) { m.fail(LAUNCH_FAILED, "the kernel has trapped"); }},
};

}  // namespace emulator::ptx
