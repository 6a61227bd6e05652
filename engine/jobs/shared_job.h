// What the sessions of one job have in common: that of the backend that opened it, and those of its
// parallel workers. Each of them has a RunningJob of its own.
#pragma once

#include <map>
#include <mutex>

#include "engine/jobs/job.h"

namespace quarry::engine {

struct KeptTiles;
struct ScanProgress;

struct SharedJob {
    protocol::JobOptions options;
    std::string name;

    std::mutex state_mutex;
    Lease state;
    std::shared_ptr<Job> job;

    std::atomic<bool> has_workers{false};
    std::atomic<std::uint64_t> work_done{0};

    // Sessions take in their tiles side by side, but one at a time runs a pass or a fill.
    std::mutex pass_mutex;
    // Keeps them all within JobOptions::threads.
    std::mutex threads_mutex;

    std::mutex mutex;  // guards the rest
    LayoutId unindexed_id;
    std::shared_ptr<const Layout> unindexed_layout;
    std::shared_ptr<KeptTiles> kept;
    std::weak_ptr<ScanProgress> scan;
};

// The jobs that workers may attach to.
class SharedJobs {
public:
    void add(protocol::JobId id, const std::shared_ptr<SharedJob>& job) {
        const std::lock_guard lock(mutex_);
        std::erase_if(jobs_, [](const auto& entry) { return entry.second.expired(); });
        jobs_[id] = job;
        job->has_workers = true;
    }

    // Null if it has ended, or was another engine's.
    std::shared_ptr<SharedJob> find(protocol::JobId id) {
        const std::lock_guard lock(mutex_);
        const auto found = jobs_.find(id);
        return found != jobs_.end() ? found->second.lock() : nullptr;
    }

private:
    std::mutex mutex_;
    std::map<protocol::JobId, std::weak_ptr<SharedJob>> jobs_;
};

}  // namespace quarry::engine
