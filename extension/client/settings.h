// The quarry.* settings.
#pragma once

#include "engine/protocol/messages.h"
#include "kernels/core/reduction_strategy.h"

namespace quarry::client {

void define_settings();

// With the automatic values worked out.
protocol::Settings cluster_settings();
protocol::JobOptions session_options();
reduction::Strategy reduction_strategy();

bool custom_scan_enabled();

// By quarry.parallel_workers, to read this much.
unsigned workers_for(std::uint64_t bytes);

struct Effort {
    double target_recall;
    std::uint32_t probes;  // 0 to go by the target

    bool exact() const { return probes == 0 && target_recall == 1; }
};
Effort search_effort();

}  // namespace quarry::client
