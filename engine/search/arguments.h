// What a backend says to open the jobs of this feature, and what it gets back.
#pragma once

#include <cstdint>

#include "engine/protocol/wire.h"
#include "kernels/search/ranking.h"

namespace quarry::search {

// Arguments: Spec, the queries' ranks to resume after, if any, and their values. Result: Hits.
inline constexpr const char* kSearchJob = "search";

inline void put_hits(protocol::Writer& out, const Hits& hits) {
    std::vector<std::uint32_t> counts;
    std::vector<Rank> ranks;
    std::vector<std::uint32_t> lengths;
    std::string extras;
    for (const std::vector<Hit>& own : hits) {
        counts.push_back(static_cast<std::uint32_t>(own.size()));
        for (const Hit& hit : own) {
            ranks.push_back(hit.rank);
            lengths.push_back(static_cast<std::uint32_t>(hit.extra.size()));
            extras += hit.extra;
        }
    }
    out.put_array<std::uint32_t>(counts).put_array<Rank>(ranks);
    out.put_array<std::uint32_t>(lengths).put_text(extras);
}

inline Hits get_hits(protocol::Message& message) {
    const auto counts = message.get_array<std::uint32_t>();
    const auto ranks = message.get_array<Rank>();
    const auto lengths = message.get_array<std::uint32_t>();
    std::string_view extras = message.get_text();
    Hits hits(counts.size());
    for (std::size_t query = 0, at = 0; query < counts.size(); ++query) {
        hits[query].reserve(counts[query]);
        for (; hits[query].size() < counts[query]; ++at) {
            hits[query].push_back({ranks[at], std::string(extras.substr(0, lengths[at]))});
            extras.remove_prefix(lengths[at]);
        }
    }
    return hits;
}

// Arguments: Warming. No result.
inline constexpr const char* kWarmJob = "warm";

struct Warming {
    Metric metric;
    bool for_batches;  // the copy that joins read on a GPU, if it fits beside the other
};

}  // namespace quarry::search
