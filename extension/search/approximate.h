// A round of a search on one approximate index.
#pragma once

#include "engine/protocol/approximate.h"
#include "extension/search/round.h"

namespace quarry::approximate {

struct Plan {
    Probing probing;      // for lists
    HammingPlan hamming;  // for signatures
    // A query whose nearest or last row lies farther is unlike those of the calibration, and is
    // searched exactly.
    struct Farthest {
        double nearest;
        double last;
    };
    std::optional<Farthest> farthest = std::nullopt;
};

// How the session's settings would have an index find a query's nearest `depth` rows by its own
// metric. Nothing means exactly.
std::optional<Plan> plan_for(const index::Reader& index, std::uint64_t depth);

// The source is one index. Nothing if it must be searched exactly; so must a query with fewer than
// k hits. Adds to `stats`.
std::optional<search::Hits> try_round(const search::Round& round, const search::Sources& source,
                                      client::Activity& activity, protocol::JobStats& stats);

}  // namespace quarry::approximate
