// Generators for the columns that the caller did not name, such that the table's constraints hold.
#pragma once

#include "extension/populate/rows.h"

namespace quarry::populate {

enum class Style : std::uint8_t {
    plain,    // defaults are kept, and a column without constraints gets what fits its type
    lifelike  // names steer too, and no default is kept that would differ from run to run
};

// `target` and `rules` are the job's. A CHECK that only samples have shown to hold is left to
// reject rows.
void choose_generators(Target& target, Rules& rules, const Job& job, Style style);

}  // namespace quarry::populate
