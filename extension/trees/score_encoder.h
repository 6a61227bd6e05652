// Compares what a tree predicts for some rows with their targets.
#pragma once

#include <unordered_map>

#include "extension/trees/labelled.h"
#include "extension/trees/predictor.h"
#include "extension/trees/scores.h"

namespace quarry::trees {

class ScoreEncoder final : public LabelledEncoder {
public:
    // Workers need the model as jsonb too, which must outlive this.
    ScoreEncoder(Relation relation, const Target& target, Model model, std::string_view tree = {});
    explicit ScoreEncoder(client::Worker& worker);

    // The features that a row must have.
    const std::vector<pg::Column>& columns() const { return predictor_.columns(); }

    void finish() override;
    const char* worker_name() const override { return tree_.empty() ? nullptr : "tree_score"; }
    void share(protocol::Writer& out) const override;
    void combine(std::size_t worker, protocol::Message& report) override;

    // The classes that the rows have, in their type's order, and the cells by their places there.
    struct Confusion {
        std::vector<std::string> classes;
        std::vector<LeafClass> cells;
    };
    Confusion confusion() const;
    Scores scores() const;

private:
    void add_row(std::span<const pg::Value> values, const Label& label) override;
    void count(const LeafClass& more);
    std::vector<LeafClass> cells() const;

    client::Worker* worker_ = nullptr;
    std::string_view tree_;
    Model model_;
    Predictor predictor_{model_, pg::columns_of(relation()), pg::name_of(relation())};
    std::unordered_map<std::uint64_t, LeafClass> cells_;  // their labels are codes
    RegressionErrors errors_;
};

}  // namespace quarry::trees
