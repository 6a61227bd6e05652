#include "engine/runtime/threads.h"

#include <tbb/parallel_for.h>

#include <algorithm>

#include "kernels/core/meter.h"

namespace quarry::engine {

// The threads that one call of run() holds.
class Threads::Grant {
public:
    Grant(Threads& threads, unsigned wanted) : threads_(threads) {
        const Timed timed(&Times::waiting);
        std::unique_lock lock(threads.mutex_);
        threads.queue_.wait(lock, [&] { return threads.busy_ < threads.size_; });
        held_ = std::min(wanted, threads.size_ - threads.busy_);
        threads.busy_ += held_;
        arena_ = threads.arena_;
    }
    Grant(const Grant&) = delete;
    Grant& operator=(const Grant&) = delete;

    ~Grant() {
        const std::lock_guard lock(threads_.mutex_);
        threads_.busy_ -= held_;
        threads_.queue_.notify();
    }

    unsigned held() const { return held_; }
    tbb::task_arena& arena() const { return arena_->arena; }

    // Returns whether the calling thread must stop, since another job has been given its place.
    bool yield() {
        if (threads_.queue_.empty()) return false;
        const std::lock_guard lock(threads_.mutex_);
        if (held_ == 1 || threads_.busy_ < threads_.size_) return false;
        --held_;
        --threads_.busy_;
        threads_.queue_.notify();
        return true;
    }

private:
    Threads& threads_;
    unsigned held_ = 0;
    std::shared_ptr<Arena> arena_;
};

void Threads::resize(unsigned size) {
    const std::lock_guard lock(mutex_);
    if (size == size_) return;
    arena_ = std::make_shared<Arena>(size);
    size_ = size;
    queue_.notify();
}

void Threads::run(unsigned width, std::size_t count, const std::function<void(std::size_t)>& task) {
    if (count <= 1) {
        if (count == 1) task(0);
        return;
    }
    Grant grant(*this, static_cast<unsigned>(std::min<std::size_t>(width, count)));
    std::atomic<std::size_t> next{0};
    const auto work = [&](unsigned /*thread*/) {
        for (std::size_t i = next++; i < count; i = next++) {
            task(i);
            if (grant.yield()) return;
        }
    };
    const unsigned held = grant.held();
    if (held == 1) return work(0);
    // Isolated, so that this thread takes up no other job's work while it waits for its own.
    grant.arena().execute([&] {
        tbb::this_task_arena::isolate(
            [&] { tbb::parallel_for(0U, held, work, tbb::simple_partitioner()); });
    });
}

}  // namespace quarry::engine
