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

}  // namespace quarry::client
