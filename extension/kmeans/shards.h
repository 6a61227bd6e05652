// A fit of a source that has shards. This backend runs the loop that the engine runs for one
// server, on the same sample and the same sums, and each server's engine passes over its own rows.
#pragma once

#include "extension/kmeans/source.h"

namespace quarry::shards {

// Throws protocol::Disconnected if any engine stops, and may then be called again.
kmeans::Outcome fit(const kmeans::Source& source, const kmeans::Options& options,
                    const kmeans::Matrix& initial, client::Activity& activity,
                    protocol::JobStats& stats);

}  // namespace quarry::shards
