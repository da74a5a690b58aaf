// Loading kernels and launching them.
#include <dlfcn.h>

#include "allocations.h"
#include "block.h"
#include "cubin.h"
#include "faults.h"
#include "ptx/interpreter.h"
#include "stream.h"

namespace emulator {

// A module holds one kernel, so one handle serves for both. It is never unloaded.
struct Kernel {
    Context* context;
    const Entry* entry;
    // Null if the kernel was compiled for the host.
    std::shared_ptr<const ptx::Program> program;
    std::atomic<unsigned> max_shared_bytes = DEFAULT_SHARED_BYTES, launches = 0;
};

static const Entry* load_object(const char* object, size_t bytes) {
    // Kernels leave this library's symbols undefined, and the program may have opened it privately.
    Dl_info self;
    dladdr((void*)&load_object, &self);
    dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);

    char path[] = EMULATOR_FOLDER "/compiled/loading-XXXXXX";
    int file = mkstemp(path);
    bool written = file >= 0 && write(file, object, bytes) == ssize_t(bytes);
    close(file);
    void* library = written ? dlopen(path, RTLD_NOW) : nullptr;
    unlink(path);
    if (!library) throw Failure{INVALID_IMAGE, written ? dlerror() : text("cannot write %s", path)};
    return (const Entry*)dlsym(library, "emulator_entry");
}

API cuModuleLoadData(void** module, const char* image) try {
    current_context();
    forbid_during_capture();
    auto kernel = std::make_shared<Kernel>();
    // NVRTC's PTX starts with a comment.
    if (!strncmp(image, "//", 2)) {
        kernel->program = ptx::parse(image);
        kernel->entry = ptx::entry_of(*kernel->program);
        *module = Handles<Kernel>::add(kernel);
        return SUCCESS;
    }
    CubinHeader header;
    if (strncmp(image, header.signature, sizeof header.signature)) throw Failure{INVALID_IMAGE};
    memcpy(&header, image, sizeof header);
    if (header.compiler.major > settings().driver.major) throw Failure{INVALID_IMAGE};
    const Version card = settings().capability;
    if (header.target.major != card.major || header.target.minor > card.minor) throw Failure{NO_BINARY_FOR_GPU};

    kernel->entry = load_object(image + sizeof header, header.object_bytes);
    *module = Handles<Kernel>::add(kernel);
    return SUCCESS;
} END

API cuModuleGetFunction(void** function, void* module, const char* name) try {
    const char* defined = Handles<Kernel>::get(module)->entry->name;
    if (strcmp(name, defined)) throw Failure{NOT_FOUND, text("the module defines %s, not %s", defined, name)};
    if (fault_in(name) == Fault::load) throw Failure{INVALID_IMAGE};
    *function = module;
    return SUCCESS;
} END

API cuFuncGetAttribute(int* value, int attribute, void* function) try {
    constexpr int STATIC_SHARED_BYTES = 1;
    Handles<Kernel>::get(function);
    if (attribute != STATIC_SHARED_BYTES) throw Failure{NOT_SUPPORTED, text("attribute %d is not emulated", attribute)};
    *value = 0;
    return SUCCESS;
} END

API cuFuncSetAttribute(void* function, int attribute, int value) try {
    enum { MAX_DYNAMIC_SHARED_BYTES = 8, PREFERRED_CARVEOUT = 9 };
    std::shared_ptr<Kernel> kernel = Handles<Kernel>::get(function);
    if (attribute == PREFERRED_CARVEOUT) return SUCCESS;
    if (attribute != MAX_DYNAMIC_SHARED_BYTES) throw Failure{NOT_SUPPORTED, text("attribute %d is not emulated", attribute)};
    if (value < 0 || value > MAX_SHARED_BYTES) {
        throw Failure{INVALID_VALUE, text("%d bytes of shared memory exceed the card's %d", value, MAX_SHARED_BYTES)};
    }
    kernel->max_shared_bytes = value;
    return SUCCESS;
} END

static void check_limits(const Launch& launch, const Kernel& kernel) {
    auto refuse = [&](const std::string& reason) { throw Failure{INVALID_VALUE, text("kernel %s: ", launch.entry->name) + reason}; };
    const Dim3 grid = launch.grid_size, block = launch.block_size;
    if (!grid.x || !grid.y || !grid.z || grid.x >> 31 || grid.y > 65535 || grid.z > 65535) {
        refuse(text("the grid %u x %u x %u is empty or too large", grid.x, grid.y, grid.z));
    }
    if (!block.x || block.x % LANES || block.y != 1 || block.z != 1) {
        refuse(text("the block %u x %u x %u is not a row of whole warps", block.x, block.y, block.z));
    }
    const unsigned max_threads = std::min<unsigned>(launch.entry->max_threads, MAX_THREADS);
    if (block.x > max_threads) refuse(text("%u threads exceed its launch bounds of %u", block.x, max_threads));
    if (launch.shared_bytes > kernel.max_shared_bytes) {
        refuse(text("%u bytes of shared memory exceed its limit of %u", launch.shared_bytes, kernel.max_shared_bytes.load()));
    }
}

static void run_kernel(const Launch& launch, Kernel& kernel) try {
    planted = fault_in(launch.entry->name);
    if (planted == Fault::idle) return;
    if (planted == Fault::crash) throw Failure{ILLEGAL_INSTRUCTION, "a planted fault"};
    if (kernel.program) ptx::run(*kernel.program, launch, kernel.launches++);
    else run_grid(launch, kernel.launches++);
    // Any word of the parameters may point into a buffer.
    const void* const* words = (const void* const*)launch.parameters.data();
    if (settings().poisons_buffers) std::for_each_n(words, launch.entry->parameter_bytes / sizeof(void*), check_margins);
} catch (Failure& failure) {
    failure.reason.insert(0, text("kernel %s: ", launch.entry->name));
    throw;
}

// CUDA_KERNEL_NODE_PARAMS_v2.
struct KernelCall {
    void* function;
    Dim3 grid_size, block_size;
    unsigned shared_bytes;
    void **parameters, **extra;
};

static Work work_of(const KernelCall& call) {
    std::shared_ptr<Kernel> kernel = Handles<Kernel>::get(call.function);
    if (!call.parameters || call.extra) throw Failure{INVALID_VALUE, "the kernel takes one struct, through kernelParams"};
    Launch launch = {kernel->entry, call.grid_size, call.block_size, call.shared_bytes, {}};
    check_limits(launch, *kernel);
    launch.parameters.resize(launch.entry->parameter_bytes / sizeof(Launch::Unit) + 1);
    memcpy(launch.parameters.data(), call.parameters[0], launch.entry->parameter_bytes);
    return [launch = std::move(launch), kernel] { run_kernel(launch, *kernel); };
}

API cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, void* stream, void** parameters, void** extra) try {
    if (Stream::get(stream)->idles(1, size_t(grid_x) * grid_y * grid_z)) return SUCCESS;
    Stream::get(stream)->enqueue(work_of({function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, parameters, extra}));
    return SUCCESS;
} END

// A node's handle is its place in the graph, counted from 1.
API cuGraphAddKernelNode_v2(size_t* node, void* handle, const size_t* after, size_t count, const KernelCall* call) try {
    std::shared_ptr<Graph> graph = Handles<Graph>::get(handle);
    Graph::Node added = {work_of(*call), {after, after + count}};
    for (size_t& earlier : added.after) {
        if (--earlier >= graph->nodes.size()) throw Failure{INVALID_VALUE, "a dependency is not a node of the graph"};
    }
    graph->nodes.push_back(std::move(added));
    graph->most_blocks = std::max(graph->most_blocks, size_t(call->grid_size.x) * call->grid_size.y * call->grid_size.z);
    *node = graph->nodes.size();
    return SUCCESS;
} END

}  // namespace emulator
