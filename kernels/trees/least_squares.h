// The linear model of one leaf, from its moments alone. All of it is in fixed-point steps.
#pragma once

#include <array>

#include "kernels/trees/summary.h"

namespace quarry::trees {

struct LeastSquares {
    // By factor. The first coefficient is the intercept, and an unused regressor's is 0.
    std::array<double, kMaxFactors> means = {};
    std::array<double, kMaxFactors> coefficients = {};
    std::array<double, kMaxFactors> explained = {};  // the squared error that each one removed

    double squared_error = 0;  // on the leaf's own rows
    double loss = 0;           // what to expect on as many others
};

// Adds regressors one at a time, the best first, for as long as that lowers the loss. With none, it
// is the mean. The leaf must have rows.
LeastSquares least_squares(const Summary& leaf, const Problem& problem);

}  // namespace quarry::trees
