// Fills the tables of schemas, parents first.
#pragma once

#include "extension/schema/document.h"

namespace quarry::schema {

struct PlanRequest {
    Schemas schemas;
    std::int64_t rows;  // of each table that has no count of its own
    TableSpecs specs;
    std::uint64_t seed;
    const char* name;  // a literal, for quarry.activity
};

// `report` gets every table of the schemas, and how many rows it gained.
using Report = std::function<void(Oid table, std::uint64_t rows)>;
void fill_tables(PlanRequest request, const Report& report);

}  // namespace quarry::schema
