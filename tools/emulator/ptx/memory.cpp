// Loads, stores, atomics and cp.async.
#include "machine.h"

namespace emulator::ptx {

static std::string describe_race(const Program& program, const Race& race, Use use, bool shared) {
    static const char* const uses[] = {"read", "write", "atomic", "ld.global.nc", "cp.async"};
    static const char* const gaps[] = {"", "a warp barrier is missing", "a block barrier is missing", "they are in different blocks"};
    const char* cause = race.earlier_use == Use::start_copy ? "the copy has not been waited for"
                        : use == Use::constant_read || race.earlier_use == Use::constant_read ? "the memory is not constant"
                                                                                              : gaps[int(race.gap)];
    return text("race in %s memory: %s\n  the %s of thread %u\n    at ", shared ? "shared" : "global", cause, uses[int(race.earlier_use)],
                race.earlier.thread) + program.describe(race.earlier.place) + "\n  and this " + uses[int(use)];
}

char* Machine::reach(int i, Space space, unsigned bytes, Use use) {
    const Span& shared = running->block->shared;
    char* address = space == Space::shared ? shared.start + (int64_t(word(i)) - int64_t(SHARED_START)) : (char*)bits(i);
    if (size_t(address) % bytes) fail(MISALIGNED_ADDRESS, text("misaligned access: %p is not a multiple of %u", address, bytes));
    const bool is_shared = shared.holds(address, bytes);
    if (space == Space::shared && !is_shared) fail(ILLEGAL_ADDRESS, "access to " + shared.describe(address, "shared memory"));
    if (space == Space::thread || size_t(address - local_memory.data()) < local_memory.size()) return address;

    if (tally) {
        if (!is_shared) tally->record(address, bytes, use);
        return address;
    }
    now.place = step->place;
    if (auto race = races->record(address, bytes, is_shared, use, now)) fail(LAUNCH_FAILED, describe_race(*program, *race, use, is_shared));
    return address;
}

static Bits read_value(const char* from, Type type) {
    Bits value = 0;
    memcpy(&value, from, type.bits / 8);
    return type.extend(value);
}

template <Use USE> static void load(Machine& m) {
    const int count = m.step->count, bytes = m.step->type.bits / 8;
    const char* from = m.reach(count, m.step->space, count * bytes, USE);
    for (int i = 0; i < count; i++) m.set(i, read_value(from + i * bytes, m.step->type));
}

static void store(Machine& m) {
    const int count = m.step->count, bytes = m.step->type.bits / 8;
    char* to = m.reach(0, m.step->space, count * bytes, Use::write);
    for (int i = 0; i < count; i++) {
        const Bits value = m.bits(1 + i);
        memcpy(to + i * bytes, &value, bytes);
    }
}

// atom: result, address, operands. `change` gives the new value from the old one.
template <class Change> static void update(Machine& m, Change change) {
    const Type type = m.step->type;
    char* address = m.reach(1, m.step->space, type.bits / 8, Use::atomic);
    const Bits old = read_value(address, type);
    const Bits value = change(type.kind == Type::signed_integer ? __int128(int64_t(old)) : old);
    memcpy(address, &value, type.bits / 8);
    m.set(0, old);
}

static Bits atomic_sum(const Machine& m, Bits old) {
    if (m.step->type.kind != Type::real) return old + m.bits(2);
    if (m.step->type.bits == 32) return m.to_bits(m.from_bits<float>(old) + m.real<float>(2));
    return m.to_bits(m.from_bits<double>(old) + m.real<double>(2));
}

// cp.async: target, source, 16, and how many of the bytes to read.
static void start_copy(Machine& m) {
    const unsigned live_bytes = m.step->operands.size() > 3 ? m.word(3) : 16;
    if (m.word(2) != 16 || (live_bytes != 0 && live_bytes != 16)) m.fail(NOT_SUPPORTED, "only a cp.async of 16 whole bytes is emulated");
    const char* from = live_bytes ? m.reach(1, Space::global, 16, Use::read) : nullptr;
    char* to = m.reach(0, Space::shared, 16, Use::start_copy);
    m.copies.push_back({to, running->committed_groups});
    cp_async_16(to, from, live_bytes, m.step->ptx_line);
}

static void wait_for_copies(Machine& m, int pending) {
    m.now.place = m.step->place;
    auto copy = m.copies.begin();
    for (; copy != m.copies.end() && copy->group < running->committed_groups - pending; copy++) {
        if (m.races) m.races->record(copy->to, 16, true, Use::finish_copy, m.now);
    }
    m.copies.erase(m.copies.begin(), copy);
    cp_async_wait(pending);
}

// How far a space's addresses are from the generic ones, which are the host's.
static Bits window(const Machine& m) { return m.step->space == Space::shared ? Bits(running->block->shared.start) - SHARED_START : 0; }

#define UPDATES(...) [](Machine& m) { update(m, [&]([[maybe_unused]] __int128 old) -> Bits { return __VA_ARGS__; }); }

const Actions MEMORY_ACTIONS = {
    {"ld", load<Use::read>},
    {"ld.nc", load<Use::constant_read>},
    {"st", store},
    {"cvta", GIVES(m.bits(1) + window(m))},
    {"cvta.to", GIVES(m.bits(1) - window(m))},
    // A card ignores a prefetch of a bad address, but it shows a mistake.
    {"prefetch.L2", [](Machine& m) { (void)*(const volatile char*)m.bits(0); }},

    {"atom.add", UPDATES(atomic_sum(m, old))},
    {"atom.min", UPDATES(std::min(old, m.integer(2)))},
    {"atom.max", UPDATES(std::max(old, m.integer(2)))},
    {"atom.and", UPDATES(old & m.bits(2))},
    {"atom.or", UPDATES(old | m.bits(2))},
    {"atom.xor", UPDATES(old ^ m.bits(2))},
    {"atom.inc", UPDATES(old >= m.integer(2) ? 0 : old + 1)},
    {"atom.exch", UPDATES(m.bits(2))},
    {"atom.cas", UPDATES(old == m.integer(2) ? m.integer(3) : old)},

    {"cp.async", start_copy},
    {"cp.async.commit_group", [](Machine&) { cp_async_commit(); }},
    {"cp.async.wait_group", [](Machine& m) { wait_for_copies(m, m.word(0)); }},
    {"cp.async.wait_all", [](Machine& m) { cp_async_commit(), wait_for_copies(m, 0); }},
};

#undef UPDATES

}  // namespace emulator::ptx
