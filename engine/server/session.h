// One connection from a backend. It has at most one job, and runs only when a message has come.
#pragma once

#include <memory>

#include "engine/jobs/index_scan.h"
#include "engine/jobs/working_set.h"
#include "engine/runtime/ring.h"

namespace quarry::engine {

class Session {
public:
    Session(Engine& engine, Descriptor socket) : engine_(engine), channel_(std::move(socket)) {}

    int fd() const { return channel_.fd(); }

    enum class Wait : std::uint8_t { readable, writable, closed };

    // Handles all that has arrived, and says what it now waits for.
    Wait serve() noexcept;

private:
    Wait handle_messages();
    void handle(protocol::Message&& message);
    void accept_tile(protocol::Message& message);
    void fill_tile(const protocol::FillRequest& request);
    void handle_iterative(protocol::Message&& message);
    void open_scan(const protocol::ScanRequest& request);
    void scan_resident(std::span<const protocol::ScanRequest> requests);
    void advance_scan();
    void finish();
    void end_job();
    void fail(const Error& error) noexcept;
    RunningJob& job() const;
    IndexScan& scan() const;
    Ring& ring() const;

    Engine& engine_;
    protocol::Channel channel_;
    bool greeted_ = false;
    bool finished_ = false;
    // The last transient index that it has scanned, which leaves the cache with it.
    struct Transient {
        Cache& cache;
        protocol::IndexKey key;

        ~Transient() { cache.evict(key); }
    };
    std::optional<Transient> transient_;
    std::unique_ptr<Ring> ring_;
    std::unique_ptr<RunningJob> job_;
    std::unique_ptr<IndexScan> scan_;
    std::unique_ptr<WorkingSet> kept_;
};

}  // namespace quarry::engine
