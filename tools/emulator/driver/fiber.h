// Switching stacks, without the system call that swapcontext makes.
#pragma once

namespace emulator {

// Suspends the caller into `save` and resumes the fiber that was suspended into `resume`.
extern "C" __attribute__((visibility("hidden"))) void switch_fiber(void** save, void* resume);

// A suspended fiber that will call `start`, which must not return. `top` is aligned to 16 bytes.
void* new_fiber(char* top, void (*start)());

}  // namespace emulator
