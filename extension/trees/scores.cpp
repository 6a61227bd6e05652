#include "extension/trees/scores.h"

#include <cfloat>
#include <map>

namespace quarry::trees {
namespace {

using LeafWeights = std::map<std::uint32_t, double>;

// The chance that a row of a class has a greater probability of it than another row, with ties as
// a half. `own` are the cells of that class.
double area_under_curve(const Model& model, std::span<const LeafClass> own,
                        const LeafWeights& all) {
    std::map<double, std::array<double, 2>> levels;  // the weights of all rows, and of the class's
    const std::uint32_t label = own.front().label;
    for (const auto& [leaf, weight] : all) {
        pg::check_interrupts();
        levels[model.probability(leaf, label)][0] += weight;
    }
    for (const LeafClass& cell : own) levels[model.probability(cell.leaf, label)][1] += cell.weight;
    double others = 0;
    double positives = 0;
    double area = 0;
    for (const auto& [probability, weights] : levels) {
        const double tied = std::max(weights[0] - weights[1], 0.0);
        area += weights[1] * (others + tied / 2);
        others += tied;
        positives += weights[1];
    }
    return others > 0 ? area / positives / others : 0.5;
}

struct Confusion {
    double actual = 0;
    double predicted = 0;
    double both = 0;

    double f1() const { return both == 0 ? 0 : 2 * both / (actual + predicted); }
};

}  // namespace

Scores class_scores(const Model& model, std::vector<LeafClass> cells) {
    std::ranges::sort(cells, {},
                      [](const LeafClass& cell) { return std::pair(cell.label, cell.leaf); });
    std::uint64_t rows = 0;
    double total = 0;
    double right = 0;
    double log_loss = 0;
    LeafWeights leaves;
    std::map<std::uint32_t, Confusion> classes;
    for (const auto& [label, leaf, count, weight] : cells) {
        const std::uint32_t predicted = model.nodes[leaf].label;
        rows += count;
        total += weight;
        leaves[leaf] += weight;
        classes[label].actual += weight;
        classes[predicted].predicted += weight;
        classes[label].both += label == predicted ? weight : 0;
        right += label == predicted ? weight : 0;
        log_loss -= weight * std::log(std::max(model.probability(leaf, label), DBL_EPSILON));
    }

    double present = 0;
    double recalls = 0;
    double areas = 0;
    for (std::span<const LeafClass> rest = cells; !rest.empty(); ++present) {
        const std::uint32_t label = rest.front().label;
        const std::span<const LeafClass> own(
            rest.begin(), std::ranges::upper_bound(rest, label, {}, &LeafClass::label));
        rest = rest.subspan(own.size());
        recalls += classes[label].both / classes[label].actual;
        areas += area_under_curve(model, own, leaves);
    }

    // Of two classes the second is the positive one, and of more each is in turn.
    const bool binary =
        model.classes.size() == 2 && (classes.empty() || classes.rbegin()->first < 2);
    double f1 = 0;
    for (const auto& [label, one] : classes) {
        f1 += binary ? (label == 1 ? one.f1() : 0) : one.f1() / static_cast<double>(classes.size());
    }
    const auto ratio = [](double sum, double count) {
        return count > 0 ? std::optional(sum / count) : std::nullopt;
    };
    return {rows,
            {{"accuracy", ratio(right, total)},
             {"balanced_accuracy", ratio(recalls, present)},
             {"f1", ratio(f1, rows > 0 ? 1 : 0)},
             {"auc", ratio(areas, present > 1 ? present : 0)},
             {"log_loss", ratio(log_loss, total)}}};
}

// A model that was edited may predict anything.
void RegressionErrors::add(double target, double predicted, double weight, double centre) {
    const double error = std::min(std::abs(target - predicted), 2 * kMaxNumber);
    const double offset = target - std::clamp(centre, -kMaxNumber, kMaxNumber);
    ++rows_;
    weights_.add(weight);
    absolute_errors_.add(weight * error);
    squared_errors_.add(weight * error * error);
    offsets_.add(weight * offset);
    squared_offsets_.add(weight * offset * offset);
}

void RegressionErrors::add(const RegressionErrors& other) {
    rows_ += other.rows_;
    weights_.add(other.weights_);
    absolute_errors_.add(other.absolute_errors_);
    squared_errors_.add(other.squared_errors_);
    offsets_.add(other.offsets_);
    squared_offsets_.add(other.squared_offsets_);
}

Scores RegressionErrors::scores() const {
    if (rows_ == 0) return {0, {{"rmse", {}}, {"mae", {}}, {"r2", {}}}};
    const long double weight = weights_.value();
    const long double uncentred = squared_offsets_.value();
    const long double squares = uncentred - offsets_.value() * offsets_.value() / weight;
    const long double errors = squared_errors_.value();
    return {rows_,
            {{"rmse", std::sqrt(errors / weight)},
             {"mae", absolute_errors_.value() / weight},
             {"r2", r_squared(errors, squares > 4 * DBL_EPSILON * uncentred ? squares : 0)}}};
}

double r_squared(long double squared_error, long double total_squares) {
    if (total_squares == 0) return squared_error == 0 ? 1 : 0;
    return static_cast<double>(std::max<long double>(1 - squared_error / total_squares, -DBL_MAX));
}

}  // namespace quarry::trees
