// Finds the pairs of columns that are strongly related, and the rows that break those relations.
//
// A pair's values form a contingency table, in which numbers have bins, and tokens are ordered so
// that like ones are adjacent. A cell's conflict is the log of the expected count over the observed
// one, in the emptiest rectangle that holds it and the bins beside it. Expected counts are those of
// independent columns. So a conflict is large only among common values, and deep in a region that
// rows avoid.
#pragma once

#include "kernels/cognitive/profile.h"

namespace quarry::cognitive {

// The columns' classes and edges must be there.
void fit_relations(TableProfile& table, std::span<const std::vector<RowValue>> sample,
                   Executor& executor);

// For each column of the table, the sum of the levels of its conflicts in a row. A column that has
// several values there has none.
std::vector<int> conflicts_of(const TableProfile& table, RowValues row);

}  // namespace quarry::cognitive
