#include "stream.h"

#include <utility>

namespace emulator {

// A driver's queue is finite too.
constexpr size_t MAX_QUEUED = 1024;

// The stream that this thread is capturing.
static thread_local Stream* capturing;

std::shared_ptr<Stream> Stream::get(void* handle) {
    if (size_t(handle) > 2) return Handles<Stream>::get(handle);
    current_context();
    try {
        forbid_during_capture();
    } catch (Failure&) {
        throw Failure{STREAM_CAPTURE_IMPLICIT, "the default stream cannot be used during a capture"};
    }
    throw Failure{NOT_SUPPORTED, "the default stream is not emulated"};
}

size_t Stream::enqueue(Work work) {
    std::unique_lock lock(state);
    if (spoiled) throw Failure{STREAM_CAPTURE_INVALIDATED, "an earlier call spoiled this capture"};
    if (capture) {
        capture->nodes.push_back(std::move(work));
        return 0;
    }
    queue.push_back(std::move(work));
    size_t number = finished + queue.size();
    lock.unlock();
    if (number > MAX_QUEUED) finish(number - MAX_QUEUED);
    return number;
}

void Stream::finish(size_t number) {
    std::lock_guard one_at_a_time(running);
    while (context->fault == SUCCESS) {
        std::unique_lock lock(state);
        if (queue.empty() || finished >= number) return;
        Work work = std::move(queue.front());
        // An empty queue means that the stream is idle, so the entry stays until its work is done.
        lock.unlock();
        try {
            work();
        } catch (Failure& failure) {
            context->fault = report(failure);
        }
        lock.lock();
        queue.pop_front();
        finished++;
    }
    throw Failure{context->fault};
}

void Stream::keep(std::shared_ptr<void> resource) {
    std::lock_guard lock(state);
    if (!queue.empty()) queue.push_back([resource] {});
}

void Stream::begin_capture() {
    std::lock_guard lock(state);
    if (capture || capturing) throw Failure{ILLEGAL_STATE, "a capture is already under way"};
    capture = std::make_shared<Graph>();
    capturing = this;
}

std::shared_ptr<Graph> Stream::end_capture() {
    std::lock_guard lock(state);
    if (!capture) throw Failure{ILLEGAL_STATE, "the stream is not being captured"};
    if (capturing != this) throw Failure{STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"};
    capturing = nullptr;
    std::shared_ptr<Graph> graph = std::move(capture);
    if (std::exchange(spoiled, false)) throw Failure{STREAM_CAPTURE_INVALIDATED, "an earlier call spoiled this capture"};
    return graph;
}

void Stream::forbid_capture(const char* action) {
    std::lock_guard lock(state);
    if (!capture) return;
    spoiled = true;
    throw Failure{STREAM_CAPTURE_UNSUPPORTED, text("%s is not allowed during a capture", action)};
}

void forbid_during_capture() {
    if (capturing) capturing->forbid_capture("this call");
}

API cuStreamCreate(void** stream, unsigned) try {
    *stream = Handles<Stream>::add(std::make_shared<Stream>());
    return SUCCESS;
} END

API cuStreamSynchronize(void* handle) try {
    std::shared_ptr<Stream> stream = Stream::get(handle);
    stream->forbid_capture("waiting");
    stream->finish();
    return SUCCESS;
} END

API cuCtxSynchronize() try {
    forbid_during_capture();
    for (const std::shared_ptr<Stream>& stream : Handles<Stream>::all()) {
        if (stream->context == &current_context()) stream->finish();
    }
    return SUCCESS;
} END

API cuStreamDestroy_v2(void* handle) try {
    if (Status status = cuStreamSynchronize(handle)) return status;
    Handles<Stream>::remove(handle);
    return SUCCESS;
} END

API cuStreamBeginCapture_v2(void* stream, int mode) try {
    constexpr int THREAD_LOCAL = 1;
    if (mode != THREAD_LOCAL) throw Failure{NOT_SUPPORTED, "only thread-local capture is emulated"};
    Stream::get(stream)->begin_capture();
    return SUCCESS;
} END

API cuStreamEndCapture(void* stream, void** graph) try {
    *graph = nullptr;
    *graph = Handles<Graph>::add(Stream::get(stream)->end_capture());
    return SUCCESS;
} END

struct ExecutableGraph : Graph {};

API cuGraphInstantiateWithFlags(void** executable, void* graph, unsigned long long) try {
    *executable = Handles<ExecutableGraph>::add(std::make_shared<ExecutableGraph>(ExecutableGraph{*Handles<Graph>::get(graph)}));
    return SUCCESS;
} END

API cuGraphLaunch(void* executable, void* handle) try {
    std::shared_ptr<Stream> stream = Stream::get(handle);
    stream->forbid_capture("launching a graph");
    stream->enqueue([graph = Handles<ExecutableGraph>::get(executable)] {
        for (const Work& node : graph->nodes) node();
    });
    return SUCCESS;
} END

API cuGraphDestroy(void* graph) try {
    Handles<Graph>::remove(graph);
    return SUCCESS;
} END

API cuGraphExecDestroy(void* executable) try {
    Handles<ExecutableGraph>::remove(executable);
    return SUCCESS;
} END

}  // namespace emulator
