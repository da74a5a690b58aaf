// What the rest of the driver asks about allocations.
#pragma once
#include <string>

namespace emulator {

// Places a faulting address relative to the allocation that it lies in or near.
std::string describe_address(const void* address);

// Tells the buffer at `address` from all others, past and present. Those that are fed from pinned
// memory, as a step's plan is, share the number 0.
size_t buffer_number(const void* address);

// Throws if something was written just outside the allocation that holds `address`, if any does.
void check_margins(const void* address);

}  // namespace emulator
