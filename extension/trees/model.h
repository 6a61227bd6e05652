// A fitted tree in SQL's terms, and its form as jsonb, which docs/trees.md describes.
#pragma once

#include "extension/pg/json.h"
#include "extension/trees/types.h"
#include "kernels/trees/tree.h"

namespace quarry::trees {

using pg::Json;
using pg::JsonText;

struct Model {
    // Of one that is read, which may have been edited.
    static constexpr std::uint32_t kMaxNesting = 256;

    struct Feature {
        std::string name;
        const ColumnType* type;
        std::uint64_t nulls = 0;  // in the rows that it was fitted to
        std::uint64_t nans = 0;
        std::optional<double> mean = std::nullopt;  // stands in for a missing value in a Term
    };

    // A value goes left if it is at most the threshold, if there is no threshold, or if it is one
    // of `values` and the rest go right.
    struct Test {
        std::uint32_t feature = 0;
        std::optional<std::string> threshold = std::nullopt;  // as its type's text() has it
        std::vector<std::string> values = {};  // which go the way that the missing do not
        bool missing_left = false;
        std::uint32_t left = 0;
        std::uint32_t right = 0;
    };

    struct Term {
        std::uint32_t feature = 0;
        double coefficient = 0;
        double explained = 0;  // of the variance in its leaf
    };

    // Of a regression's training rows in a node. A leaf without terms predicts `value`.
    struct Fit {
        std::uint64_t rows = 0;
        double weight = 0;
        double mean = 0;
        double value = 0;
        double rmse = 0;  // of what it predicts
        double intercept = 0;
        std::vector<Term> terms = {};

        // The weighted sum of squares that telling the two apart explains.
        long double squares_between(const Fit& other) const;
    };

    struct Node {
        std::optional<Test> test = std::nullopt;
        std::uint32_t label = 0;
        Summary summary = {};  // only its counts
        Fit fit = {};
        std::uint32_t parent = 0;
        double weight = 0;  // of all its classes

        std::uint64_t rows() const { return summary.rows() + fit.rows; }
        // The share of a leaf's rows that have its class.
        std::optional<double> accuracy() const;
    };

    std::string target;
    std::optional<std::string> weight;
    bool regression = false;
    std::vector<std::string> classes;
    double smoothing = 0;  // the rows that a node borrows from its parent's probabilities
    std::array<double, 2> range{-kMaxNumber, kMaxNumber};  // of what terms can add up to
    std::vector<Feature> features;
    std::vector<Node> nodes;  // the root first

    // Once the leaves are there: gives each node its parent, and the rows of the leaves under it.
    void add_up();

    // It is 0 for a label past the classes.
    double probability(std::uint32_t node, std::uint32_t label) const;

    void require_classes() const;
};

// So many fixed-point steps as a number, without the digits that are finer than a step.
double value_of(const Variable& variable, double steps);

// Adds the members that read_model() reads to an open object.
void write_model(const Model& model, JsonText& out);

// Throws unless it is a tree whose every part makes sense.
Model read_model(Datum jsonb);

}  // namespace quarry::trees
