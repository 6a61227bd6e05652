// What a session is doing, for quarry.activity, and what it did, for quarry.last_job.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/protocol/messages.h"

namespace quarry::client {

// A session shows the newest of its activities that is still alive.
class Activity {
public:
    // Names must be string literals.
    Activity(const char* job, const char* phase);
    Activity(const Activity&) = delete;
    Activity& operator=(const Activity&) = delete;
    ~Activity();

    // Starts the count again. A total of 0 means that it is unknown.
    void begin(const char* phase, std::uint64_t total);
    void advance(std::uint64_t work);
    void reach(std::uint64_t done);
    // Counts one of the rows since begin(). They are too many to show one by one.
    void step() {
        if (++steps_ % 256 == 0) reach(steps_);
    }

    // Shows another phase for a while, and keeps the count.
    class Phase {
    public:
        Phase(Activity& activity, const char* phase);
        Phase(const Phase&) = delete;
        Phase& operator=(const Phase&) = delete;
        ~Phase();

    private:
        Activity& activity_;
        const char* outer_;
    };

private:
    void publish() const;

    const char* job_;
    const char* phase_;
    std::uint64_t steps_ = 0;
    std::uint64_t done_ = 0;
    std::uint64_t total_ = 0;
};

struct ActivityRow {
    int pid;  // 0 for an idle session
    std::uint32_t role;
    std::array<char, 24> job;
    std::array<char, 24> phase;
    std::uint64_t done;
    std::uint64_t total;
};

std::vector<ActivityRow> all_activity();

// The sums over one SQL call or one index scan, which may take several rounds.
struct JobRecord {
    protocol::JobStats stats;
    std::chrono::duration<double, std::milli> time{};
    std::uint32_t role = 0;
    // The executor scans an index also for roles that may read only some of its rows, or none.
    std::uint32_t scanned_index = 0;

    // Every round reads the same rows, so those are not summed.
    void add_round(const protocol::JobStats& round) {
        const std::uint64_t rows = std::max(stats.rows, round.rows);
        (stats += round).rows = rows;
    }
};

// Adds its lifetime to a record and, unless an error ends it, makes that the session's last job.
class JobTimer {
public:
    explicit JobTimer(JobRecord& record) : record_(record) {}
    JobTimer(const JobTimer&) = delete;
    JobTimer& operator=(const JobTimer&) = delete;
    ~JobTimer();

private:
    JobRecord& record_;
    std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

const std::optional<JobRecord>& last_job();
bool has_used_gpu();

}  // namespace quarry::client
