// What the rest of the driver asks about allocations.
#pragma once
#include <string>

namespace emulator {

// Places a faulting address relative to the allocation that it lies in or near.
std::string describe_address(const void* address);

// Throws if something was written just outside the allocation that holds `address`, if any does.
void check_margins(const void* address);

}  // namespace emulator
