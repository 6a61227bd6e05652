// Parallel workers that help a backend, their leader, to read. They have its snapshot, its role and
// its settings, as those of a parallel query do. Each may attach to the leader's job in the engine,
// and sends the leader only reports.
#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "engine/protocol/messages.h"
#include "engine/protocol/wire.h"
#include "extension/pg/guard.h"

extern "C" {
#include <access/parallel.h>
}

// Defines what the workers named `name` do. The body takes a client::Worker named `worker`.
#define QUARRY_WORKER(name)                                                                \
    static void name##_work(::quarry::client::Worker& worker);                             \
    extern "C" PGDLLEXPORT void quarry_worker_##name(dsm_segment* segment, shm_toc* toc) { \
        ::quarry::client::Worker::run(segment, toc, name##_work);                          \
    }                                                                                      \
    static void name##_work(::quarry::client::Worker& worker)

namespace quarry::client {

class EngineJob;

using Put = std::function<void(protocol::Writer&)>;

struct WorkerControl {
    std::atomic<bool> stop;
    std::atomic<std::uint64_t> done;  // of the work that workers count, such as rows
    dsm_handle arguments;
    std::size_t argument_bytes;
    protocol::JobId job;
};

class Workers {
public:
    // How many to ask for, to read this much of a relation.
    static unsigned wanted(std::uint64_t bytes, bool temporary);

    // While it lives, the session is in parallel mode: it cannot write, nor take a snapshot.
    Workers(const char* name, unsigned count, std::size_t shared_bytes);
    Workers(const Workers&) = delete;
    Workers& operator=(const Workers&) = delete;
    // Stops any that are still at work.
    ~Workers();

    // Zeroed, for the leader to fill before the launch.
    std::byte* shared() const { return shared_; }

    // Fewer may start than were asked for, or none. They count from 1. `job` may be null.
    using Receive = std::function<void(std::size_t worker, protocol::Message& report)>;
    void launch(EngineJob* job, const Put& put_arguments, Receive receive);
    bool launched() const { return arguments_ != nullptr; }
    std::size_t count() const { return queues_.size(); }

    // Both take the reports that have come, and throw a worker's error. Call the first often, since
    // a worker waits while its queue is full.
    void poll();
    void finish(const std::function<void()>& meanwhile = [] {});

    // What the workers have counted since the last call.
    std::uint64_t take_progress();

private:
    void take(std::size_t worker, std::span<const std::byte> bytes);

    ParallelContext* context_ = nullptr;
    WorkerControl* control_ = nullptr;
    std::byte* shared_ = nullptr;
    char* queue_memory_ = nullptr;
    dsm_segment* arguments_ = nullptr;
    std::vector<shm_mq_handle*> queues_;  // null once a worker has ended
    EngineJob* job_ = nullptr;
    Receive receive_;
    std::uint64_t progress_ = 0;
};

class Worker {
public:
    static void run(dsm_segment* segment, shm_toc* toc, void (*work)(Worker&));

    std::size_t number() const { return static_cast<std::size_t>(ParallelWorkerNumber) + 1; }
    protocol::Message& arguments() { return arguments_; }
    std::byte* shared() const { return shared_; }
    protocol::JobId job() const { return control_->job; }

    // Whether the leader has given up.
    bool stopped() const { return control_->stop; }
    void count(std::uint64_t work) { control_->done += work; }

    // A `result` is for the leader's Receive, and any other kind for its job.
    void report(const Put& put, protocol::Kind kind = protocol::Kind::result);

private:
    Worker(dsm_segment* segment, shm_toc* toc);

    WorkerControl* control_ = nullptr;
    std::byte* shared_ = nullptr;
    shm_mq_handle* queue_ = nullptr;
    protocol::Message arguments_;
};

}  // namespace quarry::client
