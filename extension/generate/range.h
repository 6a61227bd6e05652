// Which rows to generate.
#pragma once

#include <cstdint>
#include <string>

#include "extension/pg/guard.h"

namespace quarry::generate {

struct RowRange {
    // Throws if the last row would pass the largest bigint.
    RowRange(std::int64_t rows, std::int64_t first);

    std::int64_t rows;
    std::int64_t first;
};

// Counts are numeric, so that they can be typed as 1e9.
std::int64_t row_count(Datum rows);

inline Error invalid(std::string message, std::string hint = {}) {
    return {sqlstate::invalid_parameter_value, {std::move(message), {}, std::move(hint)}};
}

}  // namespace quarry::generate
