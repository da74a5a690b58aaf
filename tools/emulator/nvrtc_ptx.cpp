// The stand-in libnvrtc of the PTX mode. It passes each call on to the real one that PPE_EMULATOR_PTX
// names, and hands over the PTX in place of the cubin. A driver takes either.
#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "settings.h"

#define API extern "C" __attribute__((visibility("default"))) int

static void* open_real_library() {
    const char* file = getenv("PPE_EMULATOR_PTX");
    void* library = file ? dlopen(file, RTLD_NOW) : nullptr;
    const auto version = library ? (int (*)(int*, int*))dlsym(library, "nvrtcVersion") : nullptr;
    if (!version) emulator::refuse_setting("PPE_EMULATOR_PTX", "the file of a real libnvrtc");
    int major, minor;
    version(&major, &minor);
    // NVRTC opens its builtins by bare name, which works off the loader's path only if they are loaded.
    const std::string builtins = "libnvrtc-builtins.so." + std::to_string(major) + "." + std::to_string(minor);
    dlopen(std::filesystem::path(file).replace_filename(builtins).c_str(), RTLD_NOW);
    return library;
}

template <class... Arguments> static int call_real(const char* name, Arguments... arguments) {
    static void* const library = open_real_library();
    return ((int (*)(Arguments...))dlsym(library, name))(arguments...);
}

API nvrtcVersion(int* major, int* minor) { return call_real(__func__, major, minor); }
API nvrtcGetNumSupportedArchs(int* count) { return call_real(__func__, count); }
API nvrtcGetSupportedArchs(int* list) { return call_real(__func__, list); }
API nvrtcDestroyProgram(void** program) { return call_real(__func__, program); }
API nvrtcGetProgramLogSize(void* program, size_t* bytes) { return call_real(__func__, program, bytes); }
API nvrtcGetProgramLog(void* program, char* log) { return call_real(__func__, program, log); }
API nvrtcGetCUBINSize(void* program, size_t* bytes) { return call_real("nvrtcGetPTXSize", program, bytes); }

API nvrtcGetCUBIN(void* program, char* text) {
    const int status = call_real("nvrtcGetPTX", program, text);
    if (status || !emulator::settings().counts) return status;
    size_t bytes;
    call_real("nvrtcGetCUBINSize", program, &bytes);
    std::string cubin(bytes, 0);
    call_real(__func__, program, cubin.data());
    const std::string path = emulator::settings().counts + ("/" + emulator::code_name_of(text));
    std::ofstream(path + ".ptx") << text;
    std::ofstream(path + ".cubin") << cubin;
    return status;
}

API nvrtcCreateProgram(void** program, const char* source, const char* name, int count, const char* const* headers, const char* const* names) {
    return call_real(__func__, program, source, name, count, headers, names);
}

// With a virtual architecture NVRTC stops before ptxas, which only counting needs.
API nvrtcCompileProgram(void* program, int count, const char* const* given) {
    std::vector<const char*> options(given, given + count);
    std::string architecture;
    for (const char*& option : options) {
        int target;
        if (emulator::settings().counts || sscanf(option, "--gpu-architecture=sm_%d", &target) != 1) continue;
        architecture = "--gpu-architecture=compute_" + std::to_string(target);
        option = architecture.c_str();
    }
    return call_real(__func__, program, count, options.data());
}
