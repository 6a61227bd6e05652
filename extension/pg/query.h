// Writing SQL in which names and values stay text, and running queries as the caller.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "extension/pg/function.h"

extern "C" {
#include <nodes/plannodes.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::pg {

inline std::string qualified_name(Oid schema, const char* name) {
    return guard([&] { return quote_qualified_identifier(get_namespace_name(schema), name); });
}

inline std::string qualified_name(Oid relation) {
    return qualified_name(call(get_rel_namespace, relation), call(get_rel_name, relation));
}

// " FROM" the rows that a foreign key on the table covers: its partitions', but not its heirs'.
inline std::string rows_of(Oid table) {
    const bool partitioned = call(get_rel_relkind, table) == RELKIND_PARTITIONED_TABLE;
    return concat(" FROM ", partitioned ? "" : "ONLY ", qualified_name(table));
}

inline std::string identifier(const std::string& name) {
    return call(quote_identifier, name.c_str());
}

inline std::string literal(const std::string& text) {
    return call(quote_literal_cstr, text.c_str());
}

// "a, b, c", of what `text` makes of each item.
template <typename Range, typename Text = std::identity>
std::string joined(const Range& items, const Text& text = {}) {
    std::string list;
    for (bool first = true; const auto& item : items) {
        if (!std::exchange(first, false)) list += ", ";
        list += text(item);
    }
    return list;
}

// A row's values, and what the receiver allocates, last until it returns.
using Receive = std::function<void(std::span<const Value>)>;

struct QueryOptions {
    // Otherwise it takes a snapshot of its own, and sees what the statement has written so far.
    bool active_snapshot = false;
    // A text for $1. A query that has one keeps its plan for the session.
    std::optional<Value> parameter = std::nullopt;
};

void run_query(const std::string& query, const Receive& receive = {},
               const QueryOptions& options = {});

// What logs and statistics show for a query that has no text.
inline constexpr const char* kQueryText = "/* quarry reads a relation */";

// Under the active snapshot.
void run_plan(PlannedStmt* plan, const Receive& receive);

// Of a query that gives one value of up to 8 bytes.
std::optional<std::int64_t> ask(const std::string& query);

}  // namespace quarry::pg
