// A round of a search on one approximate index.
#pragma once

#include "engine/protocol/approximate.h"
#include "extension/search/round.h"

namespace quarry::approximate {

// Whether an index would find a query's nearest k rows approximately, by its own metric.
bool is_approximate(const index::Meta& meta, Effort effort, std::uint64_t k);

// For a search whose hits a filter is still to thin out. Those that pass may be the farthest, which
// it misses about twice as often.
inline Effort before_filter(Effort effort) {
    return {std::max(effort.target_recall, std::min((1 + effort.target_recall) / 2, 0.995)),
            effort.probes};
}

// The source is one index. Nothing if it must be searched exactly; so must a query with fewer than
// k hits. Adds to `stats`.
std::optional<search::Hits> try_round(const search::Round& round, const search::Sources& source,
                                      client::Activity& activity, protocol::JobStats& stats);

}  // namespace quarry::approximate
