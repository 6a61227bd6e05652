// A model, for rows of some columns. Only the features that it reads must be among them.
#pragma once

#include "extension/source/columns.h"
#include "extension/trees/model.h"

namespace quarry::trees {

class Predictor {
public:
    // It keeps values in the current memory context. `whose` names the rows, for errors.
    Predictor(const Model& model, std::span<const pg::Column> columns, const std::string& whose);

    const std::vector<pg::Column>& columns() const { return columns_; }

    // In both, row(i) is the row's value in columns()[i]. The first returns a place in the nodes.
    template <typename Row>
    std::uint32_t leaf(const Row& row) const {
        std::uint32_t node = 0;
        while (const std::optional<Model::Test>& test = model_.nodes[node].test) {
            const pg::Value value = row(inputs_[test->feature].column);
            node = (value ? goes_left(*test, thresholds_[node], *value) : test->missing_left)
                       ? test->left
                       : test->right;
        }
        return node;
    }

    // Of a regression. It adds in the order that tree_sql writes.
    template <typename Row>
    double value(const Row& row) const {
        const Model::Fit& fit = model_.nodes[leaf(row)].fit;
        if (fit.terms.empty()) return fit.value;
        double sum = fit.intercept;
        for (const Model::Term& term : fit.terms)
            sum += term.coefficient * regressor(term.feature, row(inputs_[term.feature].column));
        return std::fmax(model_.range[0], std::fmin(model_.range[1], sum));
    }

private:
    struct Input {
        const ColumnType* type = nullptr;
        std::size_t column = 0;
        std::unique_ptr<TextCast> text = nullptr;
    };

    bool goes_left(const Model::Test& test, Datum threshold, Datum stored) const;
    double regressor(std::uint32_t feature, pg::Value stored) const;

    const Model& model_;
    std::vector<Input> inputs_;      // by feature
    std::vector<Datum> thresholds_;  // by node
    std::vector<pg::Column> columns_;
};

}  // namespace quarry::trees
