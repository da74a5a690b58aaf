// The stand-in libnvrtc: compiles a program with the host's C++ compiler.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "cubin.h"

#define API extern "C" __attribute__((visibility("default")))

namespace emulator {
namespace {

namespace fs = std::filesystem;

enum Status { SUCCESS = 0, INVALID_OPTION = 5, COMPILATION = 6, INTERNAL_ERROR = 11 };

struct Program {
    std::string source;
    std::map<std::string, std::string> headers;
    std::string log, cubin;
};

struct Refusal {
    Status status;
    std::string reason;
};

struct ScratchFolder {
    ScratchFolder() {
        std::string name = EMULATOR_FOLDER "/compiled/scratch-XXXXXX";
        if (!mkdtemp(name.data())) throw Refusal{INTERNAL_ERROR, "cannot create " + name};
        path = name;
    }
    ~ScratchFolder() {
        std::error_code ignored;
        fs::remove_all(path, ignored);
    }
    fs::path path;
};

void write_file(const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    if (!(std::ofstream(path) << text << std::flush)) throw Refusal{INTERNAL_ERROR, "cannot write " + path.string()};
}

std::string read_file(const fs::path& path) {
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

// The place of the parenthesis that closes the one at `open`.
size_t closing(const std::string& text, size_t open) {
    int depth = 0;
    for (size_t at = open; at < text.size(); at++) {
        depth += (text[at] == '(') - (text[at] == ')');
        if (depth == 0) return at;
    }
    throw Refusal{COMPILATION, "the program's own text must define one __global__ function"};
}

// The place and the text of the identifier that ends before `end`.
std::pair<size_t, std::string> word_before(const std::string& text, size_t end) {
    while (isspace(text[end - 1])) end--;
    size_t start = end;
    while (isalnum(text[start - 1]) || text[start - 1] == '_') start--;
    return {start, text.substr(start, end - start)};
}

// Appends the entry's description, and passes a __grid_constant__ parameter by reference: a copy
// for each thread would cost more than many kernels do.
std::string with_entry(std::string source) {
    size_t open = source.find('(', source.find("__global__")), close = closing(source, open);
    std::string bounds = "()";
    if (word_before(source, open).second == "__launch_bounds__") {
        bounds = source.substr(open, close + 1 - open);
        open = source.find('(', close);
        close = closing(source, open);
    }
    std::string name = word_before(source, open).second;
    if (source.find("__grid_constant__", open) < close) source.insert(word_before(source, close).first, "&");
    return source + "\nextern \"C\" __attribute__((visibility(\"default\"))) const emulator::Entry emulator_entry = " +
           "emulator::describe<" + name + ">(\"" + name + "\", emulator::max_threads" + bounds + ");\n";
}

// Returns whether the compiler succeeded. Its messages go to the file `log`.
bool run_compiler(const fs::path& folder) {
    const char* arguments[] = {"sh", "-c", "cd \"$0\" && exec \"$1\" >log 2>&1", folder.c_str(),
                               EMULATOR_FOLDER "/kernel/compile", nullptr};
    pid_t child;
    int status;
    if (posix_spawn(&child, "/bin/sh", nullptr, nullptr, (char* const*)arguments, environ)) {
        throw Refusal{INTERNAL_ERROR, "cannot start /bin/sh"};
    }
    return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

std::vector<int> targets() {
    const auto [major, minor] = settings().nvrtc;
    if (major > 12 || (major == 12 && minor >= 8)) return {75, 80, 86, 89, 90, 100, 120};
    return {75, 80, 86, 89, 90};
}

void compile(Program& program, const std::vector<std::string>& options) {
    int target = 0;
    for (const std::string& option : options) sscanf(option.c_str(), "--gpu-architecture=sm_%d", &target);
    if (!target) throw Refusal{INVALID_OPTION, "a cubin needs --gpu-architecture=sm_NN"};

    ScratchFolder folder;
    write_file(folder.path / "program.cu", with_entry(program.source));
    for (const auto& [name, text] : program.headers) {
        // Left out, so that the compiler finds the emulator's body of it.
        if (name != "ptx.cuh") write_file(folder.path / name, text);
    }
    if (!run_compiler(folder.path)) throw Refusal{COMPILATION, read_file(folder.path / "log")};

    std::string object = read_file(folder.path / "program.so");
    CubinHeader header;
    header.target = {target / 10, target % 10};
    header.compiler = settings().nvrtc;
    header.object_bytes = object.size();
    program.cubin = std::string((const char*)&header, sizeof header) + object;
}

}  // namespace

API Status nvrtcVersion(int* major, int* minor) {
    *major = settings().nvrtc.major;
    *minor = settings().nvrtc.minor;
    return SUCCESS;
}

API Status nvrtcGetNumSupportedArchs(int* count) {
    *count = targets().size();
    return SUCCESS;
}

API Status nvrtcGetSupportedArchs(int* list) {
    for (int target : targets()) *list++ = target;
    return SUCCESS;
}

API Status nvrtcCreateProgram(void** handle, const char* source, const char*, int count, const char* const* headers,
                              const char* const* names) {
    Program* program = new Program{source, {}, {}, {}};
    for (int i = 0; i < count; i++) program->headers[names[i]] = headers[i];
    *handle = program;
    return SUCCESS;
}

API Status nvrtcDestroyProgram(void** handle) {
    delete (Program*)*handle;
    *handle = nullptr;
    return SUCCESS;
}

API Status nvrtcCompileProgram(void* handle, int count, const char* const* options) {
    Program& program = *(Program*)handle;
    try {
        compile(program, {options, options + count});
        return SUCCESS;
    } catch (const Refusal& refusal) {
        program.log = "emulator: " + refusal.reason;
        return refusal.status;
    } catch (const fs::filesystem_error& error) {
        program.log = error.what();
        return INTERNAL_ERROR;
    }
}

API Status nvrtcGetProgramLogSize(void* handle, size_t* bytes) {
    *bytes = ((Program*)handle)->log.size() + 1;
    return SUCCESS;
}

API Status nvrtcGetProgramLog(void* handle, char* log) {
    strcpy(log, ((Program*)handle)->log.c_str());
    return SUCCESS;
}

API Status nvrtcGetCUBINSize(void* handle, size_t* bytes) {
    *bytes = ((Program*)handle)->cubin.size();
    return SUCCESS;
}

API Status nvrtcGetCUBIN(void* handle, char* cubin) {
    ((Program*)handle)->cubin.copy(cubin, std::string::npos);
    return SUCCESS;
}

}  // namespace emulator
