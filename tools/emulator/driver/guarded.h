// Memory whose neighbourhood cannot be touched unnoticed.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "status.h"

namespace emulator {

// Bytes of it are NaN as f32 and as bf16, and -1 as an index.
constexpr char POISON = char(0xff);

inline size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// A range that ends at inaccessible pages, as nearly as its 16-byte alignment allows. The bytes
// between them, and some before its start, are margins that should keep their poison.
struct Span {
    static constexpr size_t MARGIN = 256;

    Span() = default;
    Span(char* guard, size_t bytes) : start(guard - round_up(bytes, 16)), bytes(bytes) {}

    void poison() const { memset(start - MARGIN, POISON, MARGIN + round_up(bytes, 16)); }

    bool holds(const void* address, size_t count) const {
        size_t offset = (const char*)address - start;
        return offset <= bytes && count <= bytes - offset;
    }

    // A byte of the margins that was written, or null.
    const char* damage() const {
        for (auto [from, to] : {std::pair(start - MARGIN, start), std::pair(start + bytes, start + round_up(bytes, 16))}) {
            if (from == to || (*from == POISON && !memcmp(from, from + 1, to - from - 1))) continue;
            return std::find_if(from, to, [](char byte) { return byte != POISON; });
        }
        return nullptr;
    }

    std::string describe(const void* address, const char* what) const {
        return text("byte %td of %s of %zu bytes", (const char*)address - start, what, bytes);
    }

    char* start = nullptr;
    size_t bytes = 0;
};

// Pages between two inaccessible guards. Their addresses are never reused, so a use after free faults.
class GuardedPages {
public:
    static constexpr size_t GUARD = 1 << 20;

    explicit GuardedPages(size_t least_bytes) : bytes(round_up(least_bytes + Span::MARGIN, getpagesize())) {
        char* mapping = (char*)mmap(nullptr, bytes + 2 * GUARD, PROT_NONE, FLAGS, -1, 0);
        if (mapping == MAP_FAILED || mprotect(mapping + GUARD, bytes, PROT_READ | PROT_WRITE)) {
            throw Failure{OUT_OF_MEMORY, text("the host cannot map %zu bytes", bytes)};
        }
        start = mapping + GUARD;
    }
    GuardedPages(const GuardedPages&) = delete;
    ~GuardedPages() { mmap(start, bytes, PROT_NONE, FLAGS | MAP_FIXED, -1, 0); }

    char* end() const { return start + bytes; }
    bool near(const void* address) const { return size_t((const char*)address - (start - GUARD)) < bytes + 2 * GUARD; }

private:
    static constexpr int FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    size_t bytes;
    char* start;
};

}  // namespace emulator
