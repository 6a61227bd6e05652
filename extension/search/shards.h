// Searches of a corpus that has shards. Each gets the queries, and returns its k best for each.
#pragma once

#include "extension/search/neighbours.h"

namespace quarry::shards {

// Those of the indexes that the shards have on a column.
std::vector<Metric> metrics_on(std::span<const Shard> shards, const pg::Column& vector);

// A query leaves out the rows that have its key.
struct OwnKeys {
    Oid type;
    std::span<const std::string> keys;  // as payloads
};

// Like search::find_neighbours, which it runs for the other parts meanwhile. Ties go to those, and
// then to the shards in their order.
void find_neighbours(search::Corpus& corpus, const search::NeighbourTask& task,
                     const std::optional<OwnKeys>& own, client::Activity& activity,
                     client::JobRecord& record);

}  // namespace quarry::shards
