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
        const FeatureType* type;
        std::uint64_t nulls = 0;  // in the rows that it was fitted to
        std::uint64_t nans = 0;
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

    struct Node {
        std::optional<Test> test = std::nullopt;
        std::uint32_t label = 0;
        ClassHistogram histogram = {};

        // The share of a leaf's rows that have its class.
        std::optional<double> accuracy() const;
    };

    std::string target;
    std::vector<std::string> classes;
    std::vector<Feature> features;
    std::vector<Node> nodes;  // the root first
};

// Adds the members that read_model() reads to an open object.
void write_model(const Model& model, JsonText& out);

// Throws unless it is a tree whose every part makes sense.
Model read_model(Datum jsonb);

}  // namespace quarry::trees
