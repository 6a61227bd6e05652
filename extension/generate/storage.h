// From an expression's values to what its column holds.
#pragma once

#include "extension/generate/term.h"

namespace quarry::generate {

struct ColumnType {
    ColumnType(Oid oid, std::int32_t modifier);

    Oid oid;
    std::int32_t modifier;
    Oid base;  // these two look through domains
    std::int32_t base_modifier;

    std::optional<ColumnType> element() const;  // of an array
    // What its expression's quoted constants are.
    Type literal_type() const;

    struct Digits {
        int precision;
        int scale;
    };
    std::optional<Digits> digits() const;  // of a numeric
    std::optional<int> length() const;     // of varchar(n) and char(n)
    std::int64_t tick() const;  // microseconds of timestamp(p) and time(p); 1 for other types
};

// Values that have been rounded to their column and checked against its range, as other columns see
// them. They become Datums of a type that the kernels' values map to directly; PostgreSQL's casts
// do the rest.
struct Stored {
    Term term;
    Oid type;
    std::int32_t modifier = -1;
    std::vector<Datum> literals = {};  // of that type, in the current memory context
    std::vector<Stored> elements = {};
};

// Without a column, the values keep their own type.
Stored store(const Terms& terms, const Term& term, const std::optional<ColumnType>& column);

std::vector<std::string> enum_labels(Oid type);  // in their order

// The text of a generator for a column that was given none. For a key, no two rows get one value.
std::string fitting_generator(const ColumnType& column, bool key);

// For the elements of an array, of which `alone` would fill a column of their type.
std::string fitting_element(const ColumnType& element, const std::string& alone);

}  // namespace quarry::generate
