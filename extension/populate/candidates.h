// The generators that might satisfy a CHECK, from its constants, patterns and functions.
#pragma once

#include "extension/populate/limits.h"

namespace quarry::populate {

struct Candidate {
    std::string text;
    double weight;  // 0 for one that is a last resort
};

// Adds to the lists of the columns that have one. Each starts with the column's usual generator.
void collect_candidates(const Target& target, const Rules& rules, const Rule& rule,
                        std::map<std::size_t, std::vector<Candidate>>& candidates);

}  // namespace quarry::populate
