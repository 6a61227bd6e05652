// Takes out of a column's statistics the values that could identify a row.
#pragma once

#include "extension/schema/statistics.h"

namespace quarry::schema {

using IsPublic = std::function<bool(const std::string&)>;

// The common values that are categories, and so tell of no one row or person.
std::vector<std::string> categories(const populate::TargetColumn& column,
                                    const Statistics& statistics, double rows);

// Replaces each text that is not public by a made-up one of its form, which has letters and digits
// where it has them and the same signs between them. It depends on nothing else but the text's
// place.
void mask_texts(Statistics& statistics, const IsPublic& is_public);

// For types whose values cannot be made up: leaves only those that are public.
void drop_values(Statistics& statistics, const IsPublic& is_public);

}  // namespace quarry::schema
