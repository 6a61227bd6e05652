// The k nearest visible rows for each query of a batch, in as many rounds as that takes.
#pragma once

#include <functional>

#include "extension/search/corpus.h"

namespace quarry::search {

struct Neighbour {
    std::size_t query;
    std::uint64_t rank;  // from 1
    double distance;
    pg::Value key;
};

struct NeighbourTask {
    Spec spec;  // its k is that of the first round
    std::uint64_t k;
    QueryList queries;

    // Both are called in a memory context that is reset for each row.
    std::function<bool(std::size_t query, pg::Value key)> excluded;  // may be empty
    std::function<void(const Neighbour&)> emit;                      // by query, then by rank

    bool exact = false;  // whatever the indexes and the settings
};

// Some spare rows cost little, and most often save a round when a few are not visible.
std::uint32_t first_round_size(const Corpus& corpus, const Spec& spec, std::size_t length,
                               std::uint64_t k);

void find_neighbours(Corpus& corpus, const NeighbourTask& task, client::Activity& activity,
                     client::JobRecord& record);

}  // namespace quarry::search
