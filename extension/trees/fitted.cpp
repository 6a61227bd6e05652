#include "extension/trees/fitted.h"

#include "kernels/trees/least_squares.h"

namespace quarry::trees {
namespace {

constexpr int kDigits = 7;

// Coefficients are rounded, and the intercept then takes the line through the means.
Model::Fit fit_of(const Summary& leaf, const Survey& survey) {
    const std::vector<Variable>& variables = survey.problem.variables;
    const Variable& target = variables.back();
    const LeastSquares found = least_squares(leaf, survey.problem);
    Model::Fit fit{leaf.rows(), leaf.weight(), value_of(target, found.means[variables.size()])};
    fit.value = fit.mean;
    const auto deviation = [&](double squares) {
        return target.step * std::sqrt(squares / fit.weight);
    };
    fit.rmse = source::rounded(deviation(found.squared_error), kDigits);
    double intercept = found.means[variables.size()];
    for (std::size_t i = 0; i < survey.regressors.size(); ++i) {
        const double slope = found.coefficients[i + 1] * target.step / variables[i].step;
        if (!std::isnormal(slope)) continue;
        const Model::Term& term = fit.terms.emplace_back(
            Model::Term{survey.regressors[i], source::rounded(slope, kDigits),
                        source::rounded(std::pow(deviation(found.explained[i + 1]), 2), kDigits)});
        intercept -= term.coefficient * variables[i].value(found.means[i + 1]) / target.step;
    }
    fit.intercept = value_of(target, intercept);
    std::ranges::stable_sort(fit.terms, std::greater(), &Model::Term::explained);
    return fit;
}

// Appends a subtree to the model. Where the rows had no missing value to learn from, those to come
// go with the greater part of them. A subset is turned so that its listed values go left.
std::uint32_t add_nodes(TreeView tree, const Survey& survey, Model& model) {
    const auto number = static_cast<std::uint32_t>(model.nodes.size());
    model.nodes.emplace_back();
    if (!tree[0].test) {
        const Summary& leaf = *tree[0].summary;
        model.nodes.back() = model.regression
                                 ? Model::Node{.fit = fit_of(leaf, survey)}
                                 : Model::Node{.label = leaf.majority().label, .summary = leaf};
        return number;
    }
    const Split& split = *tree[0].test;
    const Feature& feature = survey.problem.features[split.feature];
    TreeView left = left_of(tree);
    TreeView right = right_of(tree);
    Model::Test test{split.feature};
    test.missing_left = !feature.has_missing ? rows_under(left) > rows_under(right)
                        : feature.ordered()  ? split.missing_left
                                             : split.has(0);
    if (!feature.ordered()) {
        for (Word key = 1; key < feature.categories; ++key) {
            if (split.has(key) != test.missing_left)
                test.values.push_back(survey.categories[split.feature][key - 1]);
        }
        if (std::exchange(test.missing_left, false)) std::swap(left, right);
    } else if (!is_any_value(split.words)) {
        const ColumnType& type = *model.features[split.feature].type;
        test.threshold = type.text(decode(type, split.words));
    }
    test.left = add_nodes(left, survey, model);
    test.right = add_nodes(right, survey, model);
    model.nodes[number].test = std::move(test);
    return number;
}

// The search picks the leaves whose means stand out, partly by luck. So from the root down, each
// node's value counts some more rows that have its parent's. They are fewer as its own rows agree
// more closely than the parent's do, and none if they are all equal.
void smooth_values(const Variable& target, Model& model) {
    constexpr double kBorrowedRows = 5;
    std::vector<Model::Node>& nodes = model.nodes;
    std::vector<long double> squares(nodes.size());
    for (std::size_t i = nodes.size(); i-- > 0;) {
        const auto& [test, fit] = std::tie(nodes[i].test, nodes[i].fit);
        squares[i] = test ? squares[test->left] + squares[test->right] +
                                nodes[test->left].fit.squares_between(nodes[test->right].fit)
                          : static_cast<long double>(fit.rmse) * fit.rmse * fit.weight;
    }
    const auto variance = [&](std::size_t i) { return squares[i] / nodes[i].fit.weight; };
    nodes[0].fit.value = nodes[0].fit.mean;
    for (std::size_t i = 1; i < nodes.size(); ++i) {
        Model::Fit& fit = nodes[i].fit;
        const std::uint32_t parent = nodes[i].parent;
        fit.value = fit.mean;
        if (squares[i] == 0) continue;
        const double borrowed =
            kBorrowedRows * static_cast<double>(std::min(variance(i) / variance(parent), 1.0L));
        const double value = std::lerp(fit.mean, nodes[parent].fit.value,
                                       borrowed / (borrowed + static_cast<double>(fit.rows)));
        // A far smaller shift than the mean's own error would only blur a round number.
        const double error = fit.rmse / std::sqrt(static_cast<double>(fit.rows));
        if (std::abs(value - fit.mean) < error / 10) continue;
        fit.value = value_of(target, (value - target.origin) / target.step);
        fit.rmse = source::rounded(std::hypot(fit.rmse, fit.value - fit.mean), kDigits);
    }
}

Scores training_scores(const Model& model) {
    const Model::Node& root = model.nodes[0];
    double right = 0;
    long double errors = 0;
    long double explained = 0;
    for (const Model::Node& node : model.nodes) {
        if (node.test) {
            explained +=
                model.nodes[node.test->left].fit.squares_between(model.nodes[node.test->right].fit);
            continue;
        }
        right += node.summary.weight_of(node.label);
        errors += static_cast<long double>(node.fit.rmse) * node.fit.rmse * node.fit.weight;
        const long double shift = node.fit.value - node.fit.mean;
        explained -= shift * shift * node.fit.weight;
        for (const Model::Term& term : node.fit.terms)
            explained += term.explained * node.fit.weight;
    }
    if (!model.regression) return {root.rows(), {{"accuracy", right / root.weight}}};
    return {root.rows(),
            {{"rmse", std::sqrt(errors / root.fit.weight)},
             {"r2", r_squared(errors, errors + explained)}}};
}

JsonText& write_metrics(const Scores& scores, JsonText& out) {
    for (const auto& [name, value] : scores.metrics)
        value ? out.key(name).number(*value) : out.key(name).raw("null");
    return out;
}

}  // namespace

void add_tree(const Tree& tree, Survey& survey) {
    add_nodes(tree, survey, survey.model);
    survey.model.add_up();
    if (survey.model.regression && survey.regressors.empty())
        smooth_values(survey.problem.variables.back(), survey.model);
}

Datum describe_fit(const Outcome& outcome, const Survey& survey,
                   const std::optional<Scores>& holdout) {
    constexpr std::array kStops{"optimal", "patience", "max_generations", "time_limit"};
    const Tree& tree = outcome.tree;
    std::uint32_t depth = 0;
    for (std::size_t node = 0; node < tree.size(); ++node)
        depth = std::max(depth, depth_of(tree, node));
    const Scores training = training_scores(survey.model);

    JsonText out;
    write_model(survey.model, out.open('{'));
    out.key("rows").count(training.rows).key("leaves").count(leaves_of(tree));
    out.key("depth").count(depth).key("scored_on").string(holdout ? "holdout" : "training rows");
    write_metrics(holdout.value_or(training), out);
    if (holdout) {
        out.key("holdout_rows").count(holdout->rows);
        write_metrics(training, out.key("training").open('{')).close('}');
    }
    out.key("criterion").string(kCriteria.at(static_cast<std::size_t>(survey.problem.criterion)));
    out.key("complexity").number(outcome.complexity).key("fitness").number(outcome.fitness);
    out.key("generations").count(outcome.effort.generations);
    out.key("stopped").string(kStops.at(static_cast<std::size_t>(outcome.effort.stop)));
    return out.close('}').jsonb();
}

}  // namespace quarry::trees
