// A model is a table with these columns. docs/cognitive.md describes them for users.
#pragma once

#include <array>

#include "extension/pg/relation.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::cognitive {

// Every row has the format, so a copy of a model keeps it, and checking it takes no further lookup.
// A model of format 1 has no columns after `about`, and the vectors of its rows have no features.
inline constexpr int kFormat = 2;
inline constexpr int kOldestFormat = 1;

namespace attribute {
enum : std::uint8_t {
    token,
    column_name,
    value,
    count,
    vector,
    format,
    about,
    commonality,
    postings,
    profile
};
}

struct AttributeFacts {
    const char* name;
    Oid type;
    const char* definition;
};

// `about` is a ModelColumn, on the row of each column's commonest token, and NULL on the others. So
// it goes when a column's rows are deleted, and stays when the rare ones are. `profile` is
// on the same row.
inline constexpr std::array<AttributeFacts, 10> kAttributes{{
    {"token", TEXTOID, R"(pg_catalog.text COLLATE pg_catalog."C" PRIMARY KEY)"},
    {"column_name", TEXTOID, "pg_catalog.text NOT NULL"},
    {"value", TEXTOID, "pg_catalog.text"},
    {"count", INT8OID, "bigint NOT NULL DEFAULT 1"},
    {"vector", FLOAT4ARRAYOID, "real[] NOT NULL"},
    {"format", INT2OID, "smallint NOT NULL DEFAULT 2"},
    {"about", JSONBOID, "pg_catalog.jsonb"},
    {"commonality", FLOAT8OID, "pg_catalog.float8"},
    {"postings", BYTEAOID, "pg_catalog.bytea"},
    {"profile", JSONBOID, "pg_catalog.jsonb"},
}};

// 0 for one that it lacks.
using Attributes = std::array<AttrNumber, kAttributes.size()>;

// Nothing if the relation is no model.
inline std::optional<Attributes> attributes_of(Relation relation) {
    Attributes numbers{};
    for (int i = 0; i < relation->rd_att->natts; ++i) {
        const FormData_pg_attribute& own = *TupleDescAttr(relation->rd_att, i);
        for (std::size_t known = 0; known < numbers.size(); ++known) {
            if (own.atttypid == kAttributes[known].type &&
                std::string_view(NameStr(own.attname)) == kAttributes[known].name) {
                numbers[known] = own.attnum;
            }
        }
    }
    const auto needed = std::span(numbers).first(attribute::commonality);
    return std::ranges::count(needed, 0) == 0 ? std::optional(numbers) : std::nullopt;
}

}  // namespace quarry::cognitive
