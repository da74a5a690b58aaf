#include "interpreter.h"

#include <fstream>
#include <set>

#include "machine.h"

namespace emulator::ptx {

// What the threads of a launch share. They all run on one host thread.
struct Grid {
    const Program& program;
    std::vector<Machine> machines;
    // Whether each place in the source has run.
    std::vector<char> reached;
    RaceDetector races = {};
    std::optional<Tally> tally = {};
    uint32_t block = Access::NOBODY;
    bool runs_block = true;
};

static thread_local Grid* running_grid;

std::string Program::describe(uint16_t place) const {
    std::string lines;
    for (; place; place = places[place].caller) {
        lines += text("%s%s:%d", lines.empty() ? "" : " < ", files.at(places[place].file).c_str(), places[place].line);
    }
    return lines.empty() ? "an unknown line" : lines;
}

void Machine::fail(Status status, const std::string& reason) const { abandon_block(status, reason + "\n    at " + program->describe(step->place)); }

// Null if the block is left out.
static Machine* start_thread(Grid& grid, const void* parameters) {
    const auto& [thread, block, block_size, grid_size, shared] = *position();
    const uint32_t number = 1 + block.x + grid_size.x * (block.y + grid_size.y * block.z);
    if (std::exchange(grid.block, number) != number) {
        grid.races.forget_shared_memory();
        grid.runs_block = !grid.tally || grid.tally->enter(number);
    }
    if (!grid.runs_block) return nullptr;

    Machine& m = grid.machines[thread.x];
    m.program = &grid.program, m.races = grid.tally ? nullptr : &grid.races, m.tally = grid.tally ? &*grid.tally : nullptr;
    m.next = &grid.program.steps[grid.program.first_step];
    m.now = {number, uint16_t(thread.x)};
    m.copies.clear();
    m.local_memory.assign(grid.program.local_bytes, POISON);
    m.registers.resize(grid.program.registers);
    m.registers[PARAMETERS] = Bits(parameters), m.registers[LOCAL_MEMORY] = Bits(m.local_memory.data());
    m.registers[LANE] = thread.x % LANES;
    for (auto [first, value] : {std::pair(THREAD, thread), {BLOCK, block}, {BLOCK_SIZE, block_size}, {GRID_SIZE, grid_size}}) {
        m.registers[first] = value.x, m.registers[first + 1] = value.y, m.registers[first + 2] = value.z;
    }
    return &m;
}

static void run_thread(const void* parameters) {
    Machine* const started = start_thread(*running_grid, parameters);
    if (!started) return;
    Machine& m = *started;
    uint32_t* const visits = m.tally ? m.tally->visits_of(m.now.thread) : nullptr;
    char* const reached = running_grid->reached.data();
    while (m.next) {
        const Step& step = *(m.step = m.next++);
        if (visits && step.stretch >= 0) visits[step.stretch]++;
        if (!(m.value(step.guard) & 1)) continue;
        reached[step.place] = true;
        if (step.rounding == FE_TONEAREST) {
            step.action(m);
        } else {
            fesetround(step.rounding);
            step.action(m);
            fesetround(FE_TONEAREST);
        }
    }
}

// Appends the names of the source files that have run to the file that PPE_EMULATOR_COVERAGE names.
static void report_coverage(const Grid& grid) {
    const char* path = getenv("PPE_EMULATOR_COVERAGE");
    if (!path) return;
    const Program& program = grid.program;
    std::set<int> files;
    for (size_t first = 0; first < grid.reached.size(); first++) {
        for (size_t place = first; place && grid.reached[first]; place = program.places[place].caller) files.insert(program.places[place].file);
    }
    std::string lines;
    for (int file : files) lines += program.files.at(file) + "\n";
    std::ofstream(path, std::ios::app) << lines;
}

std::shared_ptr<const Program> parse(const char* text) {
    auto program = std::make_shared<Program>();
    read_program(text, *program);
    program->code_name = code_name_of(text);
    program->entry.name = program->name.c_str(), program->entry.run = run_thread;
    return program;
}

const Entry* entry_of(const Program& program) { return &program.entry; }

void run(const Program& program, const Launch& launch, unsigned turn) {
    Grid grid = {program, std::vector<Machine>(launch.block_size.x), std::vector<char>(program.places.size())};
    if (settings().counts) grid.tally.emplace(program, launch);
    running_grid = &grid;
    run_grid(launch, turn);
    if (grid.tally) grid.tally->report();
    report_coverage(grid);
}

}  // namespace emulator::ptx
