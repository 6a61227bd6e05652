// Counts a thread's time by kind.
#pragma once

#include <utility>

#include "kernels/core/times.h"

namespace quarry {

// What the calling thread has spent since its job last took the count. The job adds all the time
// that has passed to `compute`, so whatever is not that must be taken off.
inline Times& thread_times() {
    thread_local Times times;
    return times;
}

// Counts its lifetime as `part` instead of compute; as nothing, if that is null.
class Timed {
public:
    using Part = Times::Clock::duration Times::*;

    explicit Timed(Part part, Times& times = thread_times()) : times_(times), part_(part) {}
    Timed(const Timed&) = delete;
    Timed& operator=(const Timed&) = delete;

    ~Timed() {
        const auto took = Times::Clock::now() - started_;
        times_.compute -= took;
        if (part_ != nullptr) times_.*part_ += took;
    }

private:
    Times& times_;
    Part part_;
    Times::Clock::time_point started_ = Times::Clock::now();
};

class Meter {
public:
    Meter() { take(); }

    // What the calling thread has spent since the last call.
    Times take() {
        const auto now = Times::Clock::now();
        thread_times().compute += now - std::exchange(started_, now);
        return std::exchange(thread_times(), {});
    }

private:
    Times::Clock::time_point started_;
};

}  // namespace quarry
