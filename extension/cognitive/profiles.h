// The profiles of a model's tables, as it stores them: a part with each column.
#pragma once

#include "extension/cognitive/columns.h"
#include "kernels/cognitive/profile.h"

namespace quarry::cognitive {

// By Origin::table.
using Profiles = std::map<std::string, TableProfile>;

// `column` is the name in the token.
inline std::uint64_t token_hash(std::string_view column, std::string_view spelling) {
    return hash_of(spelling, hash_of(column));
}

// The text of a jsonb array, with an element for each table that has the column.
std::string profile_json(const Profiles& profiles, std::span<const ModelColumn> columns,
                         std::size_t column);

// Adds such a part. Throws a plain std::invalid_argument if it is not one.
void read_profile(Datum json, std::span<const ModelColumn> columns, std::size_t column,
                  Profiles& profiles);

}  // namespace quarry::cognitive
