// What all sessions share.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <string_view>

#include "engine/cache/cache.h"
#include "engine/jobs/batches.h"
#include "engine/jobs/shared_job.h"
#include "engine/protocol/wire.h"
#include "engine/runtime/gpus.h"
#include "engine/runtime/threads.h"

namespace quarry::engine {

// Writes a line to the server's log, and ends the process at once. The engine holds only copies, so
// there is nothing to save, and backends start their queries again on the next engine.
[[noreturn]] void stop(std::string_view reason, int status);

class Engine {
public:
    explicit Engine(std::string gpu_module_path) : gpus_(std::move(gpu_module_path), host_) {}

    // Checks the sender's build and cluster. The first sender is the worker, which names the
    // cluster.
    void hello(protocol::Message& message);

    // Follows these settings if they are the newest.
    void configure(const protocol::Settings& settings);
    protocol::Settings settings() const;

    Cache& cache() { return cache_; }
    Gpus& gpus() { return gpus_; }
    Threads& threads() { return threads_; }
    Batches& batches() { return batches_; }
    SharedJobs& shared_jobs() { return shared_jobs_; }
    std::size_t host_room() const { return host_.room(); }

    // The right to a buffer for one tile's copy. There are few enough to leave room for passes.
    Budget& copy_rights() { return copy_rights_; }

    // Keeps the cache within what the machine and the cgroup can spare. Returns how soon another
    // process could have used that up, and so when to call again.
    std::chrono::milliseconds yield_memory();

    void describe_devices(protocol::Writer& out);

    // Counts something as going on for as long as it lives.
    class ScopedCount {
    public:
        explicit ScopedCount(std::atomic<unsigned>& count) : count_(count) { ++count_; }
        ScopedCount(const ScopedCount&) = delete;
        ScopedCount& operator=(const ScopedCount&) = delete;
        ~ScopedCount() { --count_; }

    private:
        std::atomic<unsigned>& count_;
    };

    std::atomic<unsigned> open_jobs{0};
    // These give their memory back without any backend's help, so they are safe to wait for.
    std::atomic<unsigned> running_passes{0};

    void note_work() { worked_at_ = std::chrono::steady_clock::now(); }
    std::chrono::nanoseconds idle_time() const;
    bool idle_too_long() const;

private:
    void limit_cache();

    Budget host_;
    Budget copy_rights_;
    Gpus gpus_;
    Cache cache_{host_};
    Threads threads_;
    Batches batches_;
    SharedJobs shared_jobs_;
    std::atomic<std::chrono::steady_clock::time_point> worked_at_{std::chrono::steady_clock::now()};

    mutable std::mutex mutex_;
    std::optional<protocol::ClusterName> cluster_;
    protocol::Settings settings_;
    std::uint64_t affordable_ = UINT64_MAX;  // the size of cache that the machine has room for
};

}  // namespace quarry::engine
