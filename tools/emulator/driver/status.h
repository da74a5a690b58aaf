// CUDA's error codes, and how a broken rule becomes one.
#pragma once
#include <cstdarg>
#include <cstdio>
#include <string>

namespace emulator {

#define EMULATOR_ERRORS(X)                                                                            \
    X(INVALID_VALUE, 1, "invalid argument")                                                           \
    X(OUT_OF_MEMORY, 2, "out of memory")                                                              \
    X(NOT_INITIALIZED, 3, "initialization error")                                                     \
    X(NO_DEVICE, 100, "no CUDA-capable device is detected")                                           \
    X(INVALID_DEVICE, 101, "invalid device ordinal")                                                  \
    X(INVALID_IMAGE, 200, "device kernel image is invalid")                                           \
    X(INVALID_CONTEXT, 201, "invalid device context")                                                 \
    X(NO_BINARY_FOR_GPU, 209, "no kernel image is available for execution on the device")             \
    X(INVALID_HANDLE, 400, "invalid resource handle")                                                 \
    X(ILLEGAL_STATE, 401, "the operation cannot be performed in the present state")                   \
    X(NOT_FOUND, 500, "named symbol not found")                                                       \
    X(NOT_READY, 600, "device not ready")                                                             \
    X(ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")                               \
    X(ILLEGAL_INSTRUCTION, 715, "an illegal instruction was encountered")                             \
    X(MISALIGNED_ADDRESS, 716, "misaligned address")                                                  \
    X(LAUNCH_FAILED, 719, "unspecified launch failure")                                               \
    X(NOT_SUPPORTED, 801, "operation not supported")                                                  \
    X(STREAM_CAPTURE_UNSUPPORTED, 900, "operation not permitted when stream is capturing")            \
    X(STREAM_CAPTURE_INVALIDATED, 901, "operation failed due to a previous error during capture")     \
    X(STREAM_CAPTURE_IMPLICIT, 906, "operation would make the legacy stream depend on a capture")     \
    X(STREAM_CAPTURE_WRONG_THREAD, 908, "attempt to end a capture from another thread")

enum Status {
    SUCCESS = 0,
#define X(name, code, text) name = code,
    EMULATOR_ERRORS(X)
#undef X
};

// `reason` is printed. It is empty for what a correct program can meet, such as a full card.
struct Failure {
    Status status;
    std::string reason = "";
};

__attribute__((format(printf, 1, 2))) inline std::string text(const char* format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return line;
}

inline Status report(const Failure& failure) {
    if (!failure.reason.empty()) fprintf(stderr, "emulator: %s\n", failure.reason.c_str());
    return failure.status;
}

// A driver call reads `API name(...) try { ... } END`.
#define API extern "C" __attribute__((visibility("default"))) Status
#define END                                                                        \
    catch (Failure& failure) {                                                     \
        if (!failure.reason.empty()) failure.reason.insert(0, text("%s: ", __func__)); \
        return report(failure);                                                    \
    }

}  // namespace emulator
