// The k nearest rows for one query or for many, on this server and on the corpus's shards.
#pragma once

#include "extension/pg/keys.h"
#include "extension/search/neighbours.h"
#include "extension/search/queries.h"

namespace quarry::search {

struct Load {
    std::uint64_t queries;
    std::size_t length;  // their mean
};

// Keeps scanned rows if they will be read more than once, and sizes the first round.
Spec plan(Corpus& corpus, Spec spec, std::uint64_t k, Load load, client::Activity& activity);

class Join {
public:
    // Throws if the keys must be compared, and cannot be.
    Join(Corpus& corpus, const pg::Column& query_key, bool exclude_self);

    struct Task {
        std::uint64_t k;
        std::optional<Metric> metric;  // if not the default
        // A neighbour's query is counted through all the batches.
        std::function<void(pg::Value query_key, const Neighbour&)> emit;
    };
    void run(Queries& queries, const Task& task, client::Activity& activity,
             client::JobRecord& record);

private:
    Corpus& corpus_;
    Oid query_key_type_;
    std::optional<pg::KeyEquality> same_key_;
};

}  // namespace quarry::search
