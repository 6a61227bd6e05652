#include "kernels/trees/problem.h"

#include <cmath>
#include <numeric>

namespace quarry::trees {

void Variable::set_range(double least, double most, double average) {
    const auto fits = [&](double size) { return (most - least) / size < kFixedEnd - 2; };
    // A step below a double's own precision would only count rounding errors.
    const double finest = std::max(std::max(-least, most) * 1e-14, 1e-300);
    double power = 1;
    if (fits(1) && finest <= 1) {
        while (fits(0.1 / power) && 0.1 / power >= finest) power *= 10;
        step = 1 / power;
    } else {
        while (!fits(power) || power < finest) power *= 10;
        step = power;
    }
    origin = std::floor(least / step + 0.5) * step;
    mean = fixed(average);
}

Word Variable::fixed(double value) const {
    return static_cast<Word>(std::clamp((value - origin) / step + 0.5, 0.0, kFixedEnd - 1.0));
}

Word Variable::fixed(KeyView key) const {
    if (key[0] == kMissing) return mean;
    const double value = number_of(kind, key);
    return std::abs(value) <= kMaxNumber ? fixed(value) : mean;
}

std::uint64_t Problem::rows() const { return std::reduce(class_rows.begin(), class_rows.end()); }

}  // namespace quarry::trees
