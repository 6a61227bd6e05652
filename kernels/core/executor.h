// How a kernel asks for threads without knowing where it runs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>

#include "kernels/core/portable.h"

namespace quarry {

class Executor {
public:
    Executor() = default;
    Executor(const Executor&) = delete;
    Executor& operator=(const Executor&) = delete;
    virtual ~Executor() = default;

    // The most threads that run() may use.
    virtual unsigned width() const = 0;

    // Calls task(0) to task(count - 1), in any order, and returns when all have ended. A task must
    // not call run(). Keep one call to some tens of milliseconds: jobs take turns between calls.
    virtual void run(std::size_t count, const std::function<void(std::size_t)>& task) = 0;

    // Throws if the job was cancelled. Not to be called from a task.
    virtual void checkpoint() = 0;

    // Reports work done, in the job's own unit. Any thread may call it.
    virtual void credit(std::size_t /*work*/) {}

    // Calls task(begin, end) over [0, count) in ranges of `grain`.
    template <typename Task>
    void run_ranges(std::size_t count, std::size_t grain, const Task& task) {
        run(ceil_div(count, grain),
            [&](std::size_t i) { task(i * grain, std::min(count, (i + 1) * grain)); });
    }

    // The same for long work: a checkpoint comes whenever each thread has had so many `ranges`.
    struct Slicing {
        std::size_t grain;
        std::size_t ranges;
    };
    template <typename Task>
    void run_slices(std::size_t count, Slicing slicing, const Task& task) {
        const std::size_t slice = slicing.ranges * slicing.grain * width();
        for (std::size_t first = 0; first < count; first += slice) {
            checkpoint();
            run_ranges(
                std::min(slice, count - first), slicing.grain,
                [&](std::size_t begin, std::size_t end) { task(first + begin, first + end); });
        }
    }
};

class SerialExecutor final : public Executor {
public:
    SerialExecutor() = default;
    explicit SerialExecutor(std::function<void()> on_checkpoint)
        : on_checkpoint_(std::move(on_checkpoint)) {}

    unsigned width() const override { return 1; }

    void run(std::size_t count, const std::function<void(std::size_t)>& task) override {
        for (std::size_t i = 0; i < count; ++i) task(i);
    }

    void checkpoint() override {
        if (on_checkpoint_) on_checkpoint_();
    }

private:
    std::function<void()> on_checkpoint_;
};

}  // namespace quarry
