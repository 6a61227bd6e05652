// The `tables` document: {"table": {"rows": 1000, "or_fewer": true, "columns": {...}}, ...}
#pragma once

#include <map>

#include "extension/generate/table.h"

namespace quarry::schema {

struct TableSpec {
    std::optional<std::int64_t> rows = std::nullopt;
    bool or_fewer = false;
    std::vector<generate::ColumnText> columns = {};
};
using TableSpecs = std::map<std::string, TableSpec>;

// Throws for a member that it does not know.
TableSpecs read_specs(Datum jsonb);

Datum to_jsonb(const TableSpecs& specs);
Datum to_jsonb(const std::vector<generate::ColumnText>& columns);

// By name, its plain and partitioned tables, without partitions and those of extensions.
std::map<std::string, Oid> tables_in(Oid schema);

// Puts the table's name before any error that lacks it.
void for_table(const std::string& name, const std::function<void()>& work);

}  // namespace quarry::schema
