// The live objects of one kind, so that a stale handle is an error and not a crash.
#pragma once
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "context.h"

namespace emulator {

// Its objects have a member `context`, and are usable only while that is current.
template <class T> class Handles {
public:
    static void* add(std::shared_ptr<T> object) {
        object->context = &current_context();
        std::lock_guard lock(mutex);
        live[++last] = std::move(object);
        return (void*)last;
    }

    static std::shared_ptr<T> get(void* handle) {
        Context& context = current_context();
        std::lock_guard lock(mutex);
        auto found = live.find(size_t(handle));
        if (found == live.end()) throw Failure{INVALID_HANDLE, "the handle was destroyed, or never existed"};
        if (found->second->context != &context) throw Failure{INVALID_HANDLE, "the handle belongs to another context"};
        return found->second;
    }

    static std::shared_ptr<T> remove(void* handle) {
        std::shared_ptr<T> object = get(handle);
        std::lock_guard lock(mutex);
        live.erase(size_t(handle));
        return object;
    }

    static std::vector<std::shared_ptr<T>> all() {
        std::vector<std::shared_ptr<T>> objects;
        std::lock_guard lock(mutex);
        for (const auto& [handle, object] : live) objects.push_back(object);
        return objects;
    }

private:
    static inline std::mutex mutex;
    // Never destroyed: other threads may still be at work when the process exits.
    static inline auto& live = *new std::map<size_t, std::shared_ptr<T>>;
    // The first numbers name CUDA's default streams.
    static inline size_t last = 16;
};

}  // namespace emulator
