#include "kernels/trees/objective.h"

#include <cmath>

#include "kernels/generate/math.h"
#include "kernels/trees/least_squares.h"

namespace quarry::trees {
namespace {

// It has the same bits everywhere, as the C library's need not.
double ln(double x) { return generate::math::log(x); }

// The variance of a regression's leaves, each weighted by its loss. Outliers raise it far above
// that of all their rows.
double noisy_variance(TreeView tree, Evidence evidence) {
    double sum = 0;
    double loss = 0;
    for (const Node& node : tree) {
        const Summary& own = *(node.*evidence);
        if (node.test || own.counts.empty()) continue;
        sum += own.loss * own.loss / own.moments[0];
        loss += own.loss;
    }
    return loss > 0 ? sum / loss : 0;
}

// Appends the subtree to `out`, and returns its loss and what its tests pay.
double prune(TreeView tree, Evidence evidence, const Penalty& penalty, Tree& out) {
    const std::size_t at = out.size();
    const double as_leaf = (tree[0].*evidence)->loss;
    if (tree[0].test) {
        const TreeView left = left_of(tree);
        const TreeView right = right_of(tree);
        if ((left[0].*evidence)->counts.empty()) return prune(right, evidence, penalty, out);
        if ((right[0].*evidence)->counts.empty()) return prune(left, evidence, penalty, out);
        out.push_back(tree[0]);
        double below = prune(left, evidence, penalty, out);
        below += prune(right, evidence, penalty, out);
        out[at].size = static_cast<std::uint32_t>(out.size() - at);
        below += penalty.of(subtree(out, at), evidence);
        if (below < as_leaf) return below;
        out.resize(at);
    }
    out.push_back({nullptr, 1, tree[0].summary, tree[0].estimate});
    return as_leaf;
}

}  // namespace

// Among many rows, some test can set a few outliers apart, and gain far more by chance than the
// node's variance allows. So the variance of a small side counts one more row, which lies as far
// from that side's mean as the other side does. Such a side then needs about five rows.
//
// A subset of many categories can steer outliers to any leaf below it, so its freedom is priced
// by the noisier of those.
double Penalty::of(TreeView tree, Evidence evidence) const {
    const Summary& node = *(tree[0].*evidence);
    const double freedom = tree[0].test->freedom;
    if (node.moments.empty()) return leaf + nat * freedom;
    const Summary& left = *(left_of(tree)[0].*evidence);
    const Summary& right = *(right_of(tree)[0].*evidence);
    const double gain = std::max(node.loss - left.loss - right.loss, 0.0);
    const double few = std::max(static_cast<double>(std::min(left.rows(), right.rows())), 1.0);
    const double variance = node.loss / node.moments[0] + suspicion * gain / (few * few);
    const double least = std::max(leaf, nat * variance * chance);
    if (freedom == 0) return least;
    return least + nat * std::max(variance, noisy_variance(tree, evidence)) * freedom;
}

// A leaf starts with one row's weight, spread over the classes as all the rows are.
double Objective::log_loss(const Summary& summary) const {
    const double total = summary.weight();
    double loss = 0;
    for (const auto& [label, rows, weight] : summary.counts) {
        const double own = weight / static_cast<double>(rows);
        loss += weight * ln((total - own + 1) / (weight - own + prior(label)));
    }
    return loss;
}

void Objective::fit(Summary& summary) const {
    if (summary.counts.empty()) return;
    if (problem_.regression()) {
        const LeastSquares model = least_squares(summary, problem_);
        summary.loss = model.loss;
        summary.coefficients.assign(model.coefficients.begin(),
                                    model.coefficients.begin() + problem_.variables.size());
    } else if (problem_.criterion == Criterion::log_loss) {
        summary.loss = log_loss(summary);
    } else {
        summary.loss = summary.weight() - summary.majority().weight;
    }
}

SummaryPtr Objective::fitted(Summary summary) const {
    fit(summary);
    return std::make_shared<const Summary>(std::move(summary));
}

double Objective::class_loss(std::uint32_t label, double weight, double total,
                             bool is_majority) const {
    if (problem_.criterion == Criterion::accuracy) return is_majority ? 0 : 1;
    return ln((total + 1) / (weight + prior(label)));
}

double Objective::unit(double baseline) const {
    return problem_.regression() ? std::max(baseline, 1.0) : rows_;
}

// What a leaf must win back is the greater of two things:
//   - a share of the baseline, which keeps a tree small however many rows there are, but lets a
//     rare class, or each of many, pay for its leaves;
//   - about what the best of all tests gains by chance.
// For accuracy, chance gains the root of one class's part of the errors, and it takes two leaves to
// cut one odd row out. Otherwise it gains a log likelihood that grows as the logarithm of the
// number of tests. A nat of that is twice the variance in a regression.
Penalty Objective::default_penalty(double baseline, double loss) const {
    const double classes = problem_.classes();
    const double design_effect = problem_.weights ? problem_.weights->design_effect : 1;
    const double share = std::min(0.002, 0.25 / classes);
    if (problem_.criterion == Criterion::accuracy) {
        const double chance = 0.3 * std::sqrt(design_effect * loss / std::max(classes - 1, 1.0));
        return {std::max({share * baseline, chance, 0.6})};
    }
    const double tests =
        2 * rows_ / std::max(classes, 2.0) * static_cast<double>(problem_.features.size());
    const double chance = 0.8 * ln(tests);
    const double least = share * baseline / 2;
    // A test between linear leaves also frees all their slopes, and gains about as much again.
    if (problem_.regression()) {
        // In a small table, a few rows are too large a part of it to be passed over.
        constexpr double kManyRows = 5000;
        return {least, problem_.variables.size() > 1 ? 2 * chance : chance, 2 * design_effect,
                std::min(rows_ / kManyRows, 1.0)};
    }
    return {std::max(least, design_effect * chance), 0, design_effect};
}

double loss_of(TreeView tree, Evidence evidence) {
    double loss = 0;
    for (const Node& node : tree) loss += node.test ? 0 : (node.*evidence)->loss;
    return loss;
}

double cost_of(TreeView tree, Evidence evidence, const Penalty& penalty) {
    double size = penalty.leaf;
    for (std::size_t node = 0; node < tree.size(); ++node)
        size += tree[node].test ? penalty.of(subtree(tree, node), evidence) : 0;
    return loss_of(tree, evidence) + size;
}

Tree pruned(TreeView tree, Evidence evidence, const Penalty& penalty) {
    Tree out;
    out.reserve(tree.size());
    prune(tree, evidence, penalty, out);
    return out;
}

}  // namespace quarry::trees
