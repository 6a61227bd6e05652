// The quarry.* settings.
#pragma once

#include "engine/protocol/messages.h"

namespace quarry::client {

void define_settings();

// With the automatic values worked out.
protocol::Settings cluster_settings();
protocol::JobOptions session_options();

}  // namespace quarry::client
