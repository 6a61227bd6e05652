#include "extension/trees/predictor.h"

namespace quarry::trees {

Predictor::Predictor(const Model& model, std::span<const pg::Column> columns,
                     const std::string& whose)
    : model_(model), inputs_(model.features.size()), thresholds_(model.nodes.size()) {
    const auto bind = [&](std::uint32_t number) {
        if (inputs_[number].type != nullptr) return;
        const Model::Feature& feature = model.features[number];
        const auto [column, type] =
            source::bind_column(columns, feature.name, *feature.type, whose, "tree");
        inputs_[number] = {type, columns_.size(),
                           type->ordered() ? nullptr : std::make_unique<TextCast>(column.type)};
        columns_.push_back(column);
    };
    for (std::size_t i = 0; i < model.nodes.size(); ++i) {
        pg::check_interrupts();
        for (const Model::Term& term : model.nodes[i].fit.terms) bind(term.feature);
        const std::optional<Model::Test>& test = model.nodes[i].test;
        if (!test) continue;
        bind(test->feature);
        if (test->threshold)
            thresholds_[i] = model.features[test->feature].type->parse(*test->threshold);
    }
}

bool Predictor::goes_left(const Model::Test& test, Datum threshold, Datum stored) const {
    const Input& input = inputs_[test.feature];
    if (input.text) {
        return std::binary_search(test.values.begin(), test.values.end(), (*input.text)(stored)) !=
               test.missing_left;
    }
    const Datum value = input.type->plain(stored);
    if (input.type->is_nan(value)) return test.missing_left;
    return !test.threshold ||
           input.type->at_most(value, *model_.features[test.feature].type, threshold);
}

double Predictor::regressor(std::uint32_t feature, pg::Value stored) const {
    const ColumnType& type = *inputs_[feature].type;
    const double number = stored ? type.number(type.plain(*stored)) : HUGE_VAL;
    return std::abs(number) <= kMaxNumber ? number : model_.features[feature].mean.value_or(0);
}

}  // namespace quarry::trees
