// The little that backends and the worker share. It fits in the slack of PostgreSQL's own shared
// memory, so the library need not be preloaded.
#pragma once

#include <array>

#include "engine/protocol/messages.h"
#include "extension/pg/guard.h"

extern "C" {
#include <datatype/timestamp.h>
#include <storage/dsm.h>
#include <storage/spin.h>
}

namespace quarry::client {

// How a backend finds its cluster's engine.
struct EngineName {
    std::uint64_t socket;  // any process of the host can see this one
    protocol::ClusterName cluster;
};

struct WorkerState {
    int pid;  // 0 when no worker runs
    EngineName engine;
    TimestampTz requested_at;  // when a backend asked for one that has not yet started
    TimestampTz failed_at;     // when the engine last failed to start
    int killed_starts;         // in a row
    std::array<char, 512> failure;
    std::array<char, 256> failure_hint;
};

struct Shared {
    slock_t lock;  // guards `worker`
    WorkerState worker;
    dsm_handle activity;  // guarded by AddinShmemInitLock

    // `change` must be brief and must not fail.
    template <typename Change>
    auto with_worker(const Change& change) {
        SpinLockAcquire(&lock);
        const auto result = change(worker);
        SpinLockRelease(&lock);
        return result;
    }
};

Shared& shared();

}  // namespace quarry::client
