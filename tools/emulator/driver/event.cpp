#include <chrono>

#include "stream.h"

namespace emulator {

// One recording of an event.
struct Mark {
    std::weak_ptr<Stream> stream;
    size_t number;
    std::chrono::steady_clock::time_point time;
    std::atomic<bool> reached = false;
};

struct Event {
    Context* context;
    bool timed;
    std::shared_ptr<Mark> latest;
};

API cuEventCreate(void** event, unsigned flags) try {
    constexpr unsigned DISABLE_TIMING = 2;
    *event = Handles<Event>::add(std::make_shared<Event>(Event{nullptr, !(flags & DISABLE_TIMING), nullptr}));
    return SUCCESS;
} END

API cuEventRecord(void* handle, void* stream_handle) try {
    std::shared_ptr<Event> event = Handles<Event>::get(handle);
    std::shared_ptr<Stream> stream = Stream::get(stream_handle);
    stream->forbid_capture("in the emulator, recording an event");
    auto mark = std::make_shared<Mark>();
    mark->stream = stream;
    mark->number = stream->enqueue([mark] {
        mark->time = std::chrono::steady_clock::now();
        mark->reached = true;
    });
    std::atomic_store(&event->latest, mark);
    return SUCCESS;
} END

API cuEventSynchronize(void* event) try {
    forbid_during_capture();
    if (std::shared_ptr<Mark> mark = std::atomic_load(&Handles<Event>::get(event)->latest)) {
        if (std::shared_ptr<Stream> stream = mark->stream.lock()) stream->finish(mark->number);
    }
    return SUCCESS;
} END

API cuStreamWaitEvent(void* stream_handle, void* event, unsigned) try {
    std::shared_ptr<Stream> stream = Stream::get(stream_handle);
    stream->forbid_capture("in the emulator, waiting for an event");
    if (std::shared_ptr<Mark> mark = std::atomic_load(&Handles<Event>::get(event)->latest)) {
        stream->enqueue([mark] {
            std::shared_ptr<Stream> other = mark->stream.lock();
            if (other && !mark->reached) other->finish(mark->number);
        });
    }
    return SUCCESS;
} END

static std::chrono::steady_clock::time_point time_of(void* handle) {
    std::shared_ptr<Event> event = Handles<Event>::get(handle);
    std::shared_ptr<Mark> mark = std::atomic_load(&event->latest);
    if (!mark || !event->timed) throw Failure{INVALID_HANDLE, "the event was never recorded, or has no timing"};
    if (!mark->reached) throw Failure{NOT_READY, "nothing has waited for the event"};
    return mark->time;
}

API cuEventElapsedTime(float* milliseconds, void* start, void* end) try {
    *milliseconds = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
    return SUCCESS;
} END

API cuEventDestroy_v2(void* event) try {
    Handles<Event>::remove(event);
    return SUCCESS;
} END

}  // namespace emulator
