// A stream does its work as late as it may: when a host thread waits for it, and on that thread.
// So a missing wait, or pinned memory that is reused too early, gives wrong values.
#pragma once
#include <deque>
#include <functional>

#include "handles.h"

namespace emulator {

using Work = std::function<void()>;

struct Graph {
    Context* context;
    std::vector<Work> nodes;
};

class Stream {
public:
    static std::shared_ptr<Stream> get(void* handle);

    // Adds to the queue, or to the graph that is being captured. Returns the work's number.
    size_t enqueue(Work work);
    // Runs the queue up to the work of that number. Throws if a kernel has faulted.
    void finish(size_t number = -1);
    // Keeps `resource` alive for the work enqueued so far.
    void keep(std::shared_ptr<void> resource);

    void begin_capture();
    std::shared_ptr<Graph> end_capture();
    // If the stream is being captured, spoils the capture and throws.
    void forbid_capture(const char* action);

    Context* context;

private:
    // `running` is held while work runs; `state` guards the members below it.
    std::mutex running, state;
    std::deque<Work> queue;
    size_t finished = 0;
    std::shared_ptr<Graph> capture;
    bool spoiled = false;
};

// For calls that may wait for the whole device: throws if a capture is under way that forbids them.
void forbid_during_capture();

}  // namespace emulator
