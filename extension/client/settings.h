// The quarry.* settings.
#pragma once

#include "engine/protocol/messages.h"
#include "kernels/approximate/method.h"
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

approximate::Effort search_effort();

}  // namespace quarry::client
