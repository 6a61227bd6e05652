// Serves threads in the order they came.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace quarry::engine {

// One mutex guards the queue and whatever its threads wait for.
class TicketQueue {
public:
    // Returns when all who came before have been served and `ready` holds.
    template <typename Ready>
    void wait(std::unique_lock<std::mutex>& lock, const Ready& ready) {
        const std::uint64_t ticket = tickets_++;
        changed_.wait(lock, [&] { return served_ == ticket && ready(); });
        ++served_;
        changed_.notify_all();
    }

    // For whoever may have made `ready` true.
    void notify() { changed_.notify_all(); }

    // Needs no lock.
    bool empty() const { return tickets_ == served_; }

private:
    std::condition_variable changed_;
    std::atomic<std::uint64_t> tickets_{0};
    std::atomic<std::uint64_t> served_{0};
};

}  // namespace quarry::engine
