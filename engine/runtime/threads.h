// The engine's CPU threads, shared fairly between jobs.
#pragma once

#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "engine/runtime/ticket_queue.h"

namespace quarry::engine {

// At most `size` threads work at once. Callers are served in the order they came, and one that
// holds several threads gives one up, between two tasks, as soon as another has none.
class Threads {
public:
    void resize(unsigned size);
    unsigned size() const { return size_; }

    void run(unsigned width, std::size_t count, const std::function<void(std::size_t)>& task);

private:
    struct Arena {
        explicit Arena(unsigned size)
            : control(tbb::global_control::max_allowed_parallelism, size),
              arena(static_cast<int>(size)) {}

        tbb::global_control control;
        tbb::task_arena arena;
    };

    class Grant;

    std::mutex mutex_;
    TicketQueue queue_;
    std::shared_ptr<Arena> arena_;
    std::atomic<unsigned> size_{0};
    unsigned busy_ = 0;
};

}  // namespace quarry::engine
