// How well a tree predicts some rows, by scikit-learn's definitions.
#pragma once

#include "extension/source/exact_sum.h"
#include "extension/trees/model.h"

namespace quarry::trees {

struct Scores {
    struct Metric {
        const char* name;
        std::optional<double> value;  // none where it is not defined
    };

    std::uint64_t rows = 0;
    std::vector<Metric> metrics = {};
};

// The rows of one class that reach one leaf.
struct LeafClass {
    std::uint32_t label;  // past the model's classes, for one that it does not know
    std::uint32_t leaf;
    std::uint64_t rows;
    double weight;
};

Scores class_scores(const Model& model, std::vector<LeafClass> cells);

class RegressionErrors {
public:
    // `centre` is any number near the targets, which keeps their variance from cancelling.
    void add(double target, double predicted, double weight, double centre);
    void add(const RegressionErrors& other);

    Scores scores() const;

private:
    std::uint64_t rows_ = 0;
    source::ExactSum weights_;
    source::ExactSum absolute_errors_;
    source::ExactSum squared_errors_;
    source::ExactSum offsets_;
    source::ExactSum squared_offsets_;
};

// Of targets that do not vary, it is 1 for a perfect prediction and 0 for any other.
double r_squared(long double squared_error, long double total_squares);

}  // namespace quarry::trees
