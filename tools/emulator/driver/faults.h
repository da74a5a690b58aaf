// Cards that compute otherwise, for the tests of the check on first use. PPE_EMULATOR_FAULT is FAULT
// for every kernel, or FAULT:TEXT for those with TEXT in their name.
#pragma once
#include <string>

#include "settings.h"

namespace emulator {

enum class Fault {
    none,
    // Two operands are swapped.
    mma,
    // Neighbouring blocks are swapped.
    ldmatrix,
    // The base is e.
    ex2,
    // No fault: products are cut, not rounded, and approximations err more than NVIDIA lets them.
    rounding,
    // The kernel does not load.
    load,
    // It faults, which ends all work on the card.
    crash,
    // It does nothing.
    idle,
};

inline Fault fault_in(const char* kernel) {
    const std::string setting = settings().fault, wanted = setting.substr(0, setting.find(':'));
    if (wanted.size() < setting.size() && !strstr(kernel, &setting[wanted.size() + 1])) return Fault::none;
    int number = 0;
    for (const char* name : {"", "mma", "ldmatrix", "ex2", "rounding", "load", "crash", "idle"}) {
        if (wanted == name) return Fault(number);
        number++;
    }
    refuse_setting("PPE_EMULATOR_FAULT", "mma, ldmatrix, ex2, rounding, load, crash or idle");
}

// That of the kernel which this host thread is running.
inline thread_local __attribute__((tls_model("initial-exec"))) Fault planted;

}  // namespace emulator
