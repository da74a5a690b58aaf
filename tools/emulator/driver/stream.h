// A stream does its work as late as it may: when a host thread waits for it, and on that thread.
// So a missing wait, or pinned memory that is reused too early, gives wrong values.
#pragma once
#include <deque>
#include <functional>
#include <thread>

#include "handles.h"

namespace emulator {

using Work = std::function<void()>;

struct Graph {
    struct Node {
        Work work;
        // The places of the earlier nodes that it waits for.
        std::vector<size_t> after;
    };

    // Runs the nodes as far from the order of their adding as they allow, so a missing edge shows.
    void run() const;

    Context* context;
    std::vector<Node> nodes;
    size_t most_blocks = 0;
};

// What a capture forbids, and which captures a thread heeds.
enum class CaptureMode { global, thread_local_, relaxed };

class Stream : public std::enable_shared_from_this<Stream> {
public:
    // The default stream and the blocking ones wait for each other's work.
    enum class Kind { legacy, blocking, non_blocking };

    explicit Stream(Kind kind) : kind(kind) {}
    // Handles 0 and 1 name the current context's default stream.
    static std::shared_ptr<Stream> get(void* handle);

    // Adds to the queue, or to the graph that is being captured. Returns the work's number.
    size_t enqueue(Work work);
    // Runs the queue up to the work of that number. Throws if a kernel has faulted.
    void finish(size_t number = -1);
    // Keeps `resource` alive for the work enqueued so far.
    void keep(std::shared_ptr<void> resource);

    // With PPE_EMULATOR_IDLE, a stream that is given more than a check on first use does nothing from then on.
    bool idles(int launches = 0, size_t blocks = 0);

    void begin_capture(CaptureMode mode);
    std::shared_ptr<Graph> end_capture();
    // If the stream is being captured, spoils the capture and throws.
    void forbid_capture(const char* action);
    // The same, if the capture forbids this thread to allocate or wait.
    void forbid_unsafe_call();
    // 0 if there is no capture, 1 if there is one, and 2 if it is spoiled.
    int capture_status();

    Context* context;
    const Kind kind;

private:
    // Work that waits for what this stream has been given so far; empty if it is idle.
    Work wait_for_queue();

    // `running` is held while work runs; `state` guards the members below it.
    std::mutex running, state;
    std::deque<Work> queue;
    size_t finished = 0;
    std::shared_ptr<Graph> capture;
    CaptureMode mode;
    std::thread::id capturer;
    bool spoiled = false;
    std::atomic<size_t> launched = 0;
};

// For calls that allocate or wait: throws if a capture is under way that forbids them.
void forbid_during_capture();

}  // namespace emulator
