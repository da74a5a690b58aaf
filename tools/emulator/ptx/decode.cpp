// From an instruction's name to its action. A modifier that is not known here makes the name unknown.
#include <set>
#include <sstream>

#include "program.h"

namespace emulator::ptx {

Type type_named(const std::string& name) {
    static const std::map<std::string, Type> types = [] {
        std::map<std::string, Type> types = {{"pred", {Type::unsigned_integer, 1}}, {"f32", {Type::real, 32}}, {"f64", {Type::real, 64}},
                                             {"bf16", {Type::bf16, 16}}, {"bf16x2", {Type::bf16, 32}}};
        for (unsigned char bits : {8, 16, 32, 64}) {
            types[text("b%d", bits)] = types[text("u%d", bits)] = {Type::unsigned_integer, bits};
            types[text("s%d", bits)] = {Type::signed_integer, bits};
        }
        return types;
    }();
    const auto found = types.find(name);
    return found == types.end() ? Type{} : found->second;
}

// Puts the modifier in the step, or else appends it to the name.
static void take_modifier(const std::string& modifier, Step& step, std::string& name) {
    static const std::map<std::string, Space> spaces = {{"global", Space::global}, {"const", Space::global}, {"shared", Space::shared},
                                                        {"shared::cta", Space::shared}, {"local", Space::thread}, {"param", Space::thread}};
    static const std::map<std::string, int> roundings = {{"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}};
    // Hints for the caches and the branch unit, and what the race detector's rules make no difference of.
    static const std::set<std::string> without_effect = {"uni", "ca", "cg", "cs", "lu", "wb", "wt", "L2::128B", "L2::256B",
                                                         "L1::no_allocate", "volatile", "relaxed", "cta", "gpu", "sys", "v2", "v4"};
    if (const Type type = type_named(modifier); type.kind != Type::none) {
        if (step.type.kind == Type::none) step.type = type;
        step.source_type = type;
    } else if (spaces.count(modifier)) {
        step.space = spaces.at(modifier);
    } else if (roundings.count(modifier)) {
        step.rounding = roundings.at(modifier);
    } else if (name == "cvt" && modifier.size() == 3 && modifier[2] == 'i' && roundings.count(modifier.substr(0, 2))) {
        step.rounding = roundings.at(modifier.substr(0, 2));
        name += ".whole";
    } else if (modifier == "ftz") {
        step.flush = true;
    } else if (modifier == "sat") {
        step.saturate = true;
    } else if (!without_effect.count(modifier)) {
        name += "." + modifier;
    }
}

bool decode(const std::string& instruction, Step& step) {
    std::istringstream parts(instruction);
    std::string name;
    std::getline(parts, name, '.');
    if (name == "red") {
        name = "atom";
        step.operands.insert(step.operands.begin(), {DISCARD});
    }
    // A product has four types, so its whole name is looked up.
    if (name == "mma") name = instruction;
    else for (std::string modifier; std::getline(parts, modifier, '.');) take_modifier(modifier, step, name);

    const Type type = step.type;
    const bool converts = name.rfind("cvt", 0) == 0;
    if (type.kind == Type::bf16 && !(converts && step.rounding == FE_TONEAREST && step.source_type.kind == Type::real)) return false;
    if (step.saturate && type.kind != Type::real && !converts) return false;
    const Actions& typed = type.kind != Type::real ? INTEGER_ACTIONS : type.bits == 32 ? F32_ACTIONS : F64_ACTIONS;
    for (const Actions* actions : {&typed, &MOVING_ACTIONS, &MEMORY_ACTIONS, &WARP_ACTIONS}) {
        if (const auto found = actions->find(name); found != actions->end()) step.action = found->second;
    }
    return step.action != nullptr;
}

}  // namespace emulator::ptx
