// The `tables` document: {"table": {"rows": 1000, "or_fewer": true, "columns": {...}}, ...}
#pragma once

#include <map>

#include "extension/populate/target.h"

namespace quarry::schema {

struct TableSpec {
    std::optional<std::int64_t> rows = std::nullopt;
    bool or_fewer = false;
    std::vector<generate::ColumnText> columns = {};
    std::optional<populate::Per> per = std::nullopt;  // in the place of `rows`
    bool freeze = false;
};
using TableSpecs = std::map<std::string, TableSpec>;

// Throws for a member that it does not know.
TableSpecs read_specs(Datum jsonb);

Datum to_jsonb(const TableSpecs& specs);
Datum to_jsonb(const std::vector<generate::ColumnText>& columns);

// The first argument of a function on one schema, or on an array of them.
struct Schemas {
    static Schemas next_of(pg::Call& call, bool several);

    // The plain and partitioned tables, without partitions and those of extensions. With several
    // schemas, their names are "schema.table".
    std::map<std::string, Oid> tables() const;

    std::vector<Oid> oids;
    bool several;
};

// Puts the table's name before any error that lacks it.
void for_table(const std::string& name, const std::function<void()>& work);

}  // namespace quarry::schema
