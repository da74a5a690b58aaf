#include "stream.h"

#include <algorithm>
#include <utility>

#include "ptx/tally.h"

namespace emulator {

// A driver's queue is finite too.
constexpr size_t MAX_QUEUED = 1024;

static thread_local CaptureMode thread_mode = CaptureMode::global;

static std::vector<std::shared_ptr<Stream>> streams_of(const Context& context) {
    std::vector<std::shared_ptr<Stream>> streams = Handles<Stream>::all();
    streams.erase(std::remove_if(streams.begin(), streams.end(), [&](auto& own) { return own->context != &context; }), streams.end());
    return streams;
}

std::shared_ptr<Stream> Stream::get(void* handle) {
    if (size_t(handle) > 2) return Handles<Stream>::get(handle);
    if (size_t(handle) == 2) throw Failure{NOT_SUPPORTED, "the per-thread stream is not emulated"};
    Context& context = current_context();
    std::call_once(context.has_default_stream, [&] { context.default_stream = Handles<Stream>::add(std::make_shared<Stream>(Kind::legacy)); });
    for (const std::shared_ptr<Stream>& other : streams_of(context)) try {
        if (other->kind == Kind::blocking) other->forbid_capture("");
    } catch (Failure&) {
        throw Failure{STREAM_CAPTURE_IMPLICIT, "the default stream cannot be used while a blocking stream is captured"};
    }
    return Handles<Stream>::get(context.default_stream);
}

Work Stream::wait_for_queue() {
    std::lock_guard lock(state);
    if (queue.empty()) return nullptr;
    return [self = shared_from_this(), number = finished + queue.size()] { self->finish(number); };
}

size_t Stream::enqueue(Work work) {
    if (kind != Kind::non_blocking && !capture_status()) {
        for (const std::shared_ptr<Stream>& other : streams_of(*context)) {
            if (other->kind == kind || other->kind == Kind::non_blocking) continue;
            if (Work wait = other->wait_for_queue()) work = [wait, work] { wait(), work(); };
        }
    }
    std::unique_lock lock(state);
    if (spoiled) throw Failure{STREAM_CAPTURE_INVALIDATED, "an earlier call spoiled this capture"};
    if (capture) {
        const size_t count = capture->nodes.size();
        capture->nodes.push_back({std::move(work), count ? std::vector{count - 1} : std::vector<size_t>()});
        return 0;
    }
    queue.push_back(std::move(work));
    size_t number = finished + queue.size();
    lock.unlock();
    // Counts must come in the order in which the work was given.
    const size_t most_queued = settings().counts ? 0 : MAX_QUEUED;
    if (number > most_queued) finish(number - most_queued);
    return number;
}

void Stream::finish(size_t number) {
    // The wait may come from work that this stream's own work is waiting for.
    if (std::lock_guard lock(state); finished >= number && context->fault == SUCCESS) return;
    std::lock_guard one_at_a_time(running);
    while (context->fault == SUCCESS) {
        std::unique_lock lock(state);
        if (queue.empty() || finished >= number) return;
        Work work = std::move(queue.front());
        // An empty queue means that the stream is idle, so the entry stays until its work is done.
        lock.unlock();
        try {
            work();
            ptx::print_tallies(this);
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

bool Stream::idles(int launches, size_t blocks) {
    constexpr size_t CHECK_LAUNCHES = 4, CHECK_BLOCKS = 2000;
    return settings().idle && (launched += blocks > CHECK_BLOCKS ? CHECK_LAUNCHES + 1 : launches) > CHECK_LAUNCHES;
}

void Stream::begin_capture(CaptureMode wanted) {
    std::lock_guard lock(state);
    if (kind == Kind::legacy) throw Failure{STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured"};
    if (capture) throw Failure{ILLEGAL_STATE, "a capture is already under way"};
    capture = std::make_shared<Graph>();
    mode = wanted, capturer = std::this_thread::get_id();
}

std::shared_ptr<Graph> Stream::end_capture() {
    std::lock_guard lock(state);
    if (!capture) throw Failure{ILLEGAL_STATE, "the stream is not being captured"};
    if (mode != CaptureMode::relaxed && capturer != std::this_thread::get_id()) {
        throw Failure{STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"};
    }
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

void Stream::forbid_unsafe_call() {
    std::unique_lock lock(state);
    if (!capture || mode == CaptureMode::relaxed || thread_mode == CaptureMode::relaxed) return;
    const bool is_global = mode == CaptureMode::global && thread_mode == CaptureMode::global;
    if (!is_global && capturer != std::this_thread::get_id()) return;
    lock.unlock();
    forbid_capture("this call");
}

int Stream::capture_status() {
    std::lock_guard lock(state);
    return capture ? 1 + spoiled : 0;
}

void forbid_during_capture() {
    for (const std::shared_ptr<Stream>& stream : Handles<Stream>::all()) stream->forbid_unsafe_call();
}

void Graph::run() const {
    std::vector<bool> done(nodes.size());
    const std::function<void(size_t)> reach = [&](size_t place) {
        if (done[place]) return;
        done[place] = true;
        for (size_t earlier : nodes[place].after) reach(earlier);
        nodes[place].work();
    };
    for (size_t place = nodes.size(); place--;) reach(place);
}

API cuStreamCreate(void** stream, unsigned flags) try {
    *stream = Handles<Stream>::add(std::make_shared<Stream>(flags & 1 ? Stream::Kind::non_blocking : Stream::Kind::blocking));
    return SUCCESS;
} END

API cuStreamSynchronize(void* handle) try {
    std::shared_ptr<Stream> stream = Stream::get(handle);
    stream->forbid_capture("waiting");
    forbid_during_capture();
    // The default stream waits for the blocking ones even if it has no work.
    if (stream->kind == Stream::Kind::legacy) stream->enqueue([] {});
    stream->finish();
    return SUCCESS;
} END

// It would wait for a captured stream too, whatever the thread and the modes.
API cuCtxSynchronize() try {
    for (const std::shared_ptr<Stream>& stream : streams_of(current_context())) {
        stream->forbid_capture("waiting for the device");
        stream->finish();
    }
    return SUCCESS;
} END

API cuStreamDestroy_v2(void* handle) try {
    Handles<Stream>::get(handle)->finish();
    Handles<Stream>::remove(handle);
    return SUCCESS;
} END

API cuStreamBeginCapture_v2(void* stream, CaptureMode mode) try {
    Stream::get(stream)->begin_capture(mode);
    return SUCCESS;
} END

API cuStreamIsCapturing(void* stream, int* status) try {
    *status = Stream::get(stream)->capture_status();
    return SUCCESS;
} END

API cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
    std::swap(*mode, thread_mode);
    return SUCCESS;
}

API cuStreamEndCapture(void* stream, void** graph) try {
    *graph = nullptr;
    *graph = Handles<Graph>::add(Stream::get(stream)->end_capture());
    return SUCCESS;
} END

API cuGraphCreate(void** graph, unsigned) try {
    *graph = Handles<Graph>::add(std::make_shared<Graph>());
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
    std::shared_ptr<ExecutableGraph> graph = Handles<ExecutableGraph>::get(executable);
    if (!stream->idles(1, graph->most_blocks)) stream->enqueue([graph] { graph->run(); });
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
