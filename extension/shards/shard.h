// A foreign table whose server does quarry's work on its rows: one of postgres_fdw that is a
// partition, or whose server names quarry in its option "extensions".
#pragma once

#include "extension/pg/relation.h"

namespace quarry::shards {

struct Shard {
    Oid table;
    Oid server;
    std::string subject;  // for messages: shard "t" on server "s"
    std::string source;   // the table there, qualified and quoted

    // What a column is called there.
    std::string column(const std::string& name) const;

    Error error(const char* sqlstate, Error::Text text) const {
        text.message = concat(subject, ": ", text.message);
        return {sqlstate, std::move(text)};
    }
};

std::optional<Shard> as_shard(Relation table);

// Leaves the other tables, in their order.
std::vector<Shard> take_shards(std::vector<pg::OpenRelation>& tables);

}  // namespace quarry::shards
