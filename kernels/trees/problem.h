// What an evolution must know of the rows.
#pragma once

#include <optional>

#include "kernels/trees/moments.h"

namespace quarry::trees {

inline constexpr std::uint32_t kMaxClasses = 1 << 18;
// A leaf's sums must fit a GPU's least scratch memory.
inline constexpr std::uint32_t kMaxWeightedClasses = 1 << 16;

enum class Criterion : std::uint32_t { accuracy, log_loss, squared_error };

// A number that passes sum. A row has it in fixed point, as so many steps from an origin.
struct Variable {
    Kind kind = Kind::float64;     // of its key, as a backend sends it
    std::uint32_t words = 2;       // likewise
    std::uint32_t sent_first = 0;  // of those words in a sent row
    Word mean = 0;                 // which stands in for a value that is missing or infinite
    double origin = 0;
    double step = 1;
    double variance = 0;  // over all the rows, in steps

    // The step is a power of ten, so whole numbers and prices are exact if their range allows.
    void set_range(double least, double most, double average);

    Word fixed(double value) const;
    Word fixed(KeyView key) const;
    double value(double steps) const { return origin + step * steps; }
};

struct Weights {
    Variable variable;  // its origin is 0
    // Kish's: the factor by which unequal weights raise the variance of a mean.
    double design_effect = 1;
};

// A regression has one class. A row's words are the features' keys, the variables and the weight.
struct Problem {
    std::vector<Feature> features;
    std::vector<std::uint64_t> class_rows;
    std::uint64_t seed = 0;
    Criterion criterion = Criterion::log_loss;
    std::vector<Variable> variables = {};  // the regressors, and then the target
    std::optional<Weights> weights = std::nullopt;

    bool regression() const { return criterion == Criterion::squared_error; }
    std::uint32_t classes() const { return static_cast<std::uint32_t>(class_rows.size()); }
    std::uint64_t rows() const;

    std::uint32_t key_words() const {
        return features.empty() ? 0 : features.back().first + features.back().words;
    }
    MomentPlanes moment_planes() const {
        return {key_words(), static_cast<std::uint32_t>(variables.size()), weights.has_value()};
    }
    std::uint32_t row_words() const { return key_words() + variables.size() + (weights ? 1 : 0); }

    // Scales fixed-point weights to a mean of 1.
    double weight_unit() const { return weights ? 1.0 / std::max(weights->variable.mean, 1U) : 1; }
};

}  // namespace quarry::trees
