// The primary context of each device, and those that a caller makes.
#pragma once
#include <atomic>
#include <mutex>

#include "status.h"

namespace emulator {

struct Context {
    std::atomic<size_t> allocated_bytes = 0;
    // As on a card, a kernel's fault fails every later call.
    std::atomic<Status> fault = SUCCESS;
    // Made when it is first used.
    void* default_stream = nullptr;
    std::once_flag has_default_stream;
};

// The calling thread's. Throws if there is none, or if a kernel has faulted in it.
Context& current_context();

}  // namespace emulator
