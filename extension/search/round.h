// One round of a search: the k nearest entries for a batch of queries, visible or not.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/protocol/search.h"
#include "extension/client/activity.h"
#include "extension/search/scorer.h"
#include "kernels/approximate/method.h"

namespace quarry::search {

struct Round {
    Spec spec;
    QueryList queries;
    std::span<const Rank> after;  // empty in the first round
    // If an approximate index may answer. Such a round has no `after`, since a search that resumed
    // would lose the nearer rows that it had missed.
    std::optional<approximate::Effort> effort = std::nullopt;

    std::size_t size() const { return queries.size(spec.dimensions); }
};

using IndexSource = client::EngineJob::IndexSource;

struct Sources {
    std::span<const IndexSource> indexes;
    FilterPtr filter = nullptr;  // for the rows of those
    // Gives the scorer the rows that come from no index, if there are any.
    std::function<void(Scorer&)> others = nullptr;
    bool are_few = false;  // so that sending them to the engine would take longer than scoring them
};

// Small work is done in this process, and the rest by the engine. A query gets fewer than k hits
// only if no more are left, also from an approximate index.
Hits run_round(const Round& round, const Sources& sources, client::Activity& activity,
               client::JobRecord& record);

// These keep a round within what the engine sets aside for one job.
// `length` is a query's number of values.
std::size_t query_bytes(const Spec& spec, std::size_t length);
std::uint32_t largest_round(Spec spec, std::size_t length, std::size_t queries);
std::size_t largest_batch(const Spec& spec, std::size_t length);
std::uint32_t next_round_size(const Spec& spec, const QueryList& queries);

void check_query_length(std::size_t length, const index::Reader& index);

// Likewise, but an index may have its length from rows that are gone. If the snapshot sees no
// vector of its table, this returns false for a query of another length.
bool can_search(std::size_t length, const index::Reader& index, Snapshot snapshot);

}  // namespace quarry::search
