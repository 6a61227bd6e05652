#include "kernels/trees/least_squares.h"

#include <cmath>

namespace quarry::trees {
namespace {

using Covariances = std::array<std::array<double, kMaxFactors>, kMaxFactors>;

// A centred sum of squares is lost in rounding below this share of the uncentred one.
constexpr double kRounding = 4e-15;

// Generalised cross-validation (Craven and Wahba). A regressor counts for more than one degree of
// freedom, since it was the best of several.
double cross_validated(double squared_error, double rows, std::uint32_t regressors) {
    constexpr double kFreedom = 3;
    const double spare = rows - 1 - kFreedom * regressors;
    return spare > 0 ? squared_error * (rows / spare) * (rows / spare) : HUGE_VAL;
}

// A step of Gauss and Jordan. A chosen factor's row then holds its coefficients, and the others
// hold what the chosen ones leave unexplained.
void eliminate(Covariances& matrix, std::uint32_t factors, std::uint32_t pivot) {
    const double scale = 1 / matrix[pivot][pivot];
    for (std::uint32_t b = 1; b < factors; ++b) matrix[pivot][b] *= scale;
    for (std::uint32_t a = 1; a < factors; ++a) {
        const double share = a == pivot ? 0 : matrix[a][pivot];
        for (std::uint32_t b = 1; b < factors; ++b) matrix[a][b] -= share * matrix[pivot][b];
    }
}

// Ridge regression, as if the leaf had `flat_rows` more, in which the regressors vary as they do in
// all the rows and the target does not.
LeastSquares stepwise(const Summary& leaf, const Problem& problem, double flat_rows) {
    constexpr double kMinGain = 0.002;        // of the loss, which keeps a model short
    constexpr double kMinIndependent = 1e-4;  // of a regressor's variance
    const auto target = static_cast<std::uint32_t>(problem.variables.size());
    const std::vector<double>& moments = leaf.moments;
    const auto rows = static_cast<double>(leaf.rows());

    LeastSquares fit;
    Covariances matrix;
    std::array<double, kMaxFactors> least{};  // the variance that a factor must have left
    for (std::uint32_t a = 1; a <= target; ++a) {
        fit.means[a] = moments[moment_of(a, 0)] / moments[0];
        for (std::uint32_t b = 1; b <= a; ++b) {
            matrix[a][b] = matrix[b][a] =
                moments[moment_of(a, b)] - moments[moment_of(a, 0)] * fit.means[b];
        }
        least[a] =
            std::max(1000 * kRounding * moments[moment_of(a, a)], kMinIndependent * matrix[a][a]);
    }
    const auto ridge = [&](std::uint32_t a) {
        return flat_rows * problem.variables[a - 1].variance;
    };
    for (std::uint32_t a = 1; a < target; ++a) matrix[a][a] += ridge(a);
    const auto beyond_rounding = [&](double error) {
        return error > kRounding * moments[moment_of(target, target)] ? error : 0;
    };
    fit.squared_error = beyond_rounding(matrix[target][target]);
    // Without its only row, a leaf would predict the mean of all.
    const double offset = fit.means[target] - problem.variables.back().mean;
    fit.loss =
        rows > 1 ? cross_validated(fit.squared_error, rows, 0) : moments[0] * offset * offset;

    for (std::uint32_t used = 1; used < target; ++used) {
        std::uint32_t best = 0;
        double gain = 0;
        for (std::uint32_t a = 1; a < target; ++a) {
            if (fit.explained[a] > 0 || matrix[a][a] <= least[a]) continue;
            const double own = matrix[a][target] * matrix[a][target] / matrix[a][a];
            if (own > gain) std::tie(best, gain) = std::pair(a, own);
        }
        const double error = beyond_rounding(fit.squared_error - gain);
        const double loss = cross_validated(error, rows, used);
        if (loss >= fit.loss * (1 - kMinGain)) break;
        fit.explained[best] = fit.squared_error - error;
        fit.squared_error = error;
        fit.loss = loss;
        eliminate(matrix, target + 1, best);
    }
    fit.coefficients[0] = fit.means[target];
    for (std::uint32_t a = 1; a < target; ++a) {
        fit.coefficients[a] = fit.explained[a] > 0 ? matrix[a][target] : 0;
        fit.coefficients[0] -= fit.coefficients[a] * fit.means[a];
        const double in_flat_rows = ridge(a) * fit.coefficients[a] * fit.coefficients[a];
        fit.explained[a] += in_flat_rows;
        fit.squared_error = std::max(fit.squared_error - in_flat_rows, 0.0);
    }
    return fit;
}

}  // namespace

// Where a regressor hardly varies, one odd row can give it any slope. So slopes have a normal
// prior, in which a regressor's deviation moves the target by a part of its own. That weighs more
// as the leaf is noisier, and nothing where the fit is exact.
LeastSquares least_squares(const Summary& leaf, const Problem& problem) {
    constexpr double kPriorPrecision = 8;
    const LeastSquares plain = stepwise(leaf, problem, 0);
    const double whole = leaf.moments[0] * problem.variables.back().variance;
    if (whole == 0 || std::ranges::max(plain.explained) == 0) return plain;
    return stepwise(leaf, problem, kPriorPrecision * plain.loss / whole);
}

}  // namespace quarry::trees
