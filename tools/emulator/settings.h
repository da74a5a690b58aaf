// The environment variables that choose the emulated card. docs/testing.md lists them.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace emulator {

struct Version {
    int major, minor;
};

// The order in which blocks, warps and lanes run.
enum class Order { forward, reverse, alternate };

[[noreturn]] inline void refuse_setting(const char* name, const char* expected) {
    fprintf(stderr, "emulator: %s is \"%s\"; expected %s\n", name, getenv(name), expected);
    abort();
}

inline int number_setting(const char* name, int number) {
    const char* text = getenv(name);
    char rest;
    if (text && (sscanf(text, "%d%c", &number, &rest) != 1 || number < 0)) refuse_setting(name, "a whole number");
    return number;
}

inline Version version_setting(const char* name, Version version) {
    const char* text = getenv(name);
    char rest;
    if (text && sscanf(text, "%d.%d%c", &version.major, &version.minor, &rest) != 2) refuse_setting(name, "MAJOR.MINOR");
    return version;
}

inline Order order_setting(const char* name) {
    const char* text = getenv(name);
    if (!text || !strcmp(text, "alternate")) return Order::alternate;
    if (!strcmp(text, "forward")) return Order::forward;
    if (!strcmp(text, "reverse")) return Order::reverse;
    refuse_setting(name, "forward, reverse or alternate");
}

struct Settings {
    Version capability = version_setting("PPE_EMULATOR_CAPABILITY", {8, 6});
    Version driver = version_setting("PPE_EMULATOR_DRIVER", {13, 0});
    Version nvrtc = version_setting("PPE_EMULATOR_NVRTC", {13, 0});
    int devices = number_setting("PPE_EMULATOR_DEVICES", 1);
    int multiprocessors = number_setting("PPE_EMULATOR_MULTIPROCESSORS", 4);
    int l2_bytes = number_setting("PPE_EMULATOR_L2_KB", 2048) << 10;
    size_t memory_bytes = size_t(number_setting("PPE_EMULATOR_MEMORY_MB", 2048)) << 20;
    Order order = order_setting("PPE_EMULATOR_ORDER");
    const char* fault = getenv("PPE_EMULATOR_FAULT") ?: "";
    bool idle = number_setting("PPE_EMULATOR_IDLE", 0);
    // The folder for each kernel's PTX and cubin, if launches are to be counted.
    const char* counts = getenv("PPE_EMULATOR_COUNTS");
    int sampled_blocks = number_setting("PPE_EMULATOR_SAMPLE", 0);
    // What is left out leaves memory unwritten, and NaN there would end a run.
    bool poisons_buffers = !idle && !sampled_blocks;
};

// Of a kernel's files in that folder.
inline std::string code_name_of(const char* ptx) { return std::to_string(std::hash<std::string>()(ptx)); }

inline const Settings& settings() {
    static const Settings read_once;
    return read_once;
}

}  // namespace emulator
