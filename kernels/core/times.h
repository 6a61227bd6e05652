// Where a job's time goes.
#pragma once

#include <chrono>

namespace quarry {

struct Times {
    using Clock = std::chrono::steady_clock;

    Clock::duration allocation{};  // reserving and pinning memory
    Clock::duration transfer{};    // for which a link to a GPU was busy, even beside kernels
    Clock::duration compute{};
    Clock::duration waiting{};  // for other jobs

    Times& operator+=(const Times& other) {
        allocation += other.allocation;
        transfer += other.transfer;
        compute += other.compute;
        waiting += other.waiting;
        return *this;
    }
};

}  // namespace quarry
