// An emulated cubin is this header, then a shared object for the host.
#pragma once
#include "settings.h"

namespace emulator {

struct CubinHeader {
    // Neither ELF nor PTX, so a real driver refuses it. Another build of the emulator does too.
    char signature[40] = "emulated cubin " EMULATOR_IDENTITY;
    Version target, compiler;
    size_t object_bytes;
};

}  // namespace emulator
