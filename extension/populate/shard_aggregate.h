// count, min and max over a table that has shards. postgres_fdw ships no partial aggregate, and
// would fetch every row for them.
#pragma once

#include <functional>

#include "extension/pg/relation.h"

namespace quarry::shards {

struct Aggregate {
    const char* function;
    std::optional<pg::Column> column;  // with its base type; nothing for count(*)
    Oid result;                        // a type of up to 8 bytes

    // With the column under that name.
    std::string query(const std::string& name, const std::string& from) const;
};

// Its value for each part that has one, or nothing if the table is best asked as a whole.
// `ask_here` runs a query on a part that is stored on this server.
using AskHere = std::function<std::optional<std::int64_t>(Oid part, const std::string& query)>;
std::optional<std::vector<std::int64_t>> by_parts(Relation table, const Aggregate& aggregate,
                                                  const AskHere& ask_here);

}  // namespace quarry::shards
