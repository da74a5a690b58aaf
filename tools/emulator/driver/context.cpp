// The driver has only calls that one for CUDA 12.0 has, so a use of a later one fails here too.
#include "context.h"

#include "block.h"
#include "settings.h"

namespace emulator {

static std::atomic<bool> started;
static thread_local Context* current;

Context& current_context() {
    if (!current) throw Failure{INVALID_CONTEXT, "no context is current on this thread"};
    if (current->fault != SUCCESS) throw Failure{current->fault};
    return *current;
}

static void check_started() {
    if (!started) throw Failure{NOT_INITIALIZED, "cuInit has not been called"};
}

static void check_device(int device) {
    check_started();
    if (device < 0 || device >= settings().devices) throw Failure{INVALID_DEVICE};
}

API cuInit(unsigned) {
    started = settings().devices > 0;
    return started ? SUCCESS : NO_DEVICE;
}

API cuDriverGetVersion(int* version) {
    *version = 1000 * settings().driver.major + 10 * settings().driver.minor;
    return SUCCESS;
}

API cuDeviceGetCount(int* count) try {
    check_started();
    *count = settings().devices;
    return SUCCESS;
} END

API cuDeviceGet(int* device, int ordinal) try {
    check_device(ordinal);
    *device = ordinal;
    return SUCCESS;
} END

API cuDeviceGetName(char* name, int capacity, int device) try {
    check_device(device);
    snprintf(name, capacity, "GPU emulated on the CPU");
    return SUCCESS;
} END

API cuDeviceGetUuid_v2(char* uuid, int device) try {
    check_device(device);
    // A faulty card is another card.
    const size_t words[2] = {size_t(device), std::hash<std::string>()(settings().fault)};
    memcpy(uuid, words, sizeof words);
    return SUCCESS;
} END

API cuDeviceGetAttribute(int* value, int attribute, int device) try {
    enum { MULTIPROCESSORS = 16, L2_BYTES = 38, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, SHARED_BYTES_OPT_IN = 97, MEMORY_POOLS = 115 };
    check_device(device);
    switch (attribute) {
        case MULTIPROCESSORS: *value = settings().multiprocessors; break;
        case L2_BYTES: *value = settings().l2_bytes; break;
        case CAPABILITY_MAJOR: *value = settings().capability.major; break;
        case CAPABILITY_MINOR: *value = settings().capability.minor; break;
        case SHARED_BYTES_OPT_IN: *value = MAX_SHARED_BYTES; break;
        case MEMORY_POOLS: *value = 0; break;
        default: throw Failure{NOT_SUPPORTED, text("attribute %d is not emulated", attribute)};
    }
    return SUCCESS;
} END

API cuDevicePrimaryCtxRetain(void** context, int device) try {
    check_device(device);
    static Context* const contexts = new Context[settings().devices];
    *context = &contexts[device];
    return SUCCESS;
} END

// Contexts are never freed, so a handle that outlives its own is not noticed.
API cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
API cuCtxDestroy_v2(void*) { return SUCCESS; }

API cuCtxCreate_v3(void** context, void*, int, unsigned, int device) try {
    check_device(device);
    *context = current = new Context;
    return SUCCESS;
} END

API cuCtxGetCurrent(void** context) {
    *context = current;
    return SUCCESS;
}

API cuCtxSetCurrent(void* context) try {
    check_started();
    current = (Context*)context;
    return SUCCESS;
} END

}  // namespace emulator
