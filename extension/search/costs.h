// What the ways to answer a search take, in microseconds, with everything in memory. The planner
// and the scan's choice of a strategy both go by these. They need only be right to a factor of two.
#pragma once

#include "extension/client/activity.h"
#include "extension/client/settings.h"

namespace quarry::search {

struct Costs {
    static constexpr double kIndexEntry = 0.03;  // of another index
    static constexpr double kFetch = 0.5;        // a row by its TID, and its conditions
    static constexpr double kHit = 1;            // ranking a row in the engine, and sending it

    // As if there were no GPU, for a choice that must be the same in every session.
    static Costs nominal() {
        const std::uint32_t most = client::cluster_settings().max_threads;
        const std::uint32_t own = client::session_options().threads;
        return {false, static_cast<double>(own == 0 ? most : std::min(own, most))};
    }
    static Costs now() {
        const protocol::Processor wanted = client::session_options().processor;
        return {wanted == protocol::Processor::gpu ||
                    (wanted == protocol::Processor::automatic && client::has_used_gpu()),
                nominal().threads};
    }

    bool gpu;
    double threads;

    double round_trip() const { return gpu ? 150 : 50; }

    // One pass over so many values.
    double search(double values, double queries) const {
        return round_trip() +
               values * (gpu ? 3e-7 + 6e-9 * queries : (5e-5 + 2e-5 * queries) / threads);
    }
    double mask(double rows) const { return rows * 2e-3 / threads; }

    // Reading a vector from its row. Past 2 kB it lies in the TOAST table.
    static double read(double length) { return length > 500 ? 2 + length * 2e-3 : length * 5e-4; }
    static double score(double length) { return length * 3e-4; }

    // A sequential scan, whose conditions cost so many operators for each row.
    static double scan(double pages, double rows, double operators) {
        return 0.3 * pages + rows * 0.015 * (1 + operators);
    }
    static constexpr double kWorkers = 8000;  // to start and to end
};

}  // namespace quarry::search
