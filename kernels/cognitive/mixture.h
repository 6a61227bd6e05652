// A row's surprise: its negative log-likelihood, averaged over mixtures of 1, 3, 6 and 32
// components, and the cost of the relations that it breaks.
//
// Within a component the columns are independent, and a number's score is normal. The mixture of
// one finds rare and extreme values, and the larger ones find rare kinds of row. A column that a
// row lacks is marginalized by leaving it out.
#pragma once

#include "kernels/cognitive/profile.h"

namespace quarry::cognitive {

inline constexpr std::size_t kMaxComponents = 42;

// The columns' classes, scales, rarities and relations must be there. The first rows seed the
// components.
void fit_mixtures(TableProfile& table, std::span<const std::vector<RowValue>> sample,
                  Executor& executor);

struct Surprise {
    std::uint32_t column;
    double nats;
};

// Of each column that both the row and the profile have. They add up to the row's surprise.
std::vector<Surprise> surprises_of(const TableProfile& table, RowValues row);

// 1 / (1 + their mean), which is 1 if there are none.
double commonality_of(const TableProfile& table, RowValues row);

// For means that one outlier must not decide.
inline double capped_surprise(double nats) { return std::min(nats, 10.0); }

}  // namespace quarry::cognitive
