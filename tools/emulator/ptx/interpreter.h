// Runs the real compiler's PTX in the emulator's threads, and checks every access for a race.
#pragma once
#include <memory>

#include "driver/block.h"

namespace emulator::ptx {

struct Program;

// Throws at the first directive or instruction that it does not know.
std::shared_ptr<const Program> parse(const char* text);

const Entry* entry_of(const Program& program);

// As `run_grid`.
void run(const Program& program, const Launch& launch, unsigned turn);

}  // namespace emulator::ptx
