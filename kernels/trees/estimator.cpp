#include "kernels/trees/estimator.h"

namespace quarry::trees {

// The way to a node. Its rows are found only if they are needed.
struct Estimator::Place {
    Place(Place* above, Condition last)
        : parent(above), condition(last), key(above != nullptr ? above->key + key_of(last) : 0) {}

    const RowSet& rows(const Sample& sample) {
        if (parent == nullptr) return sample.all();
        return found ? *found
                     : found.emplace(parent->rows(sample), *condition.test, condition.left);
    }

    Place* parent;
    Condition condition;
    std::uint64_t key;
    std::optional<RowSet> found;
};

void Estimator::estimate(TreeView tree, Place& place, std::uint32_t depth, Tree& out) const {
    const std::size_t at = out.size();
    out.push_back(tree[0]);
    if (depth >= max_depth_) out[at].test = nullptr;
    if (const Test* test = out[at].test.get()) {
        for (const bool left : {true, false}) {
            Place below(&place, {test, left});
            estimate(left ? left_of(tree) : right_of(tree), below, depth + 1, out);
        }
    }
    out[at].size = static_cast<std::uint32_t>(out.size() - at);
    if (out[at].estimate && out[at].estimate->path == place.key) return;
    const TreeView done = subtree(out, at);
    Summary summary = done[0].test ? merged(*left_of(done)[0].estimate, *right_of(done)[0].estimate)
                                   : sample_.summary_of(place.rows(sample_));
    summary.path = place.key;
    out[at].estimate = objective_.fitted(std::move(summary));
}

Tree Estimator::estimated(TreeView tree) const {
    Tree out;
    out.reserve(tree.size());
    Place root(nullptr, {});
    estimate(tree, root, 0, out);
    return out;
}

void Estimator::add_losses(TreeView tree, const RowSet& rows, double sign, RowValues& out) const {
    if (const Test* test = tree[0].test.get()) {
        add_losses(left_of(tree), RowSet(rows, *test, true), sign, out);
        return add_losses(right_of(tree), RowSet(rows, *test, false), sign, out);
    }
    const Summary& leaf = *tree[0].estimate;
    const double* weights = sample_.weights().data();
    if (sample_.problem().regression()) {
        const Planes values = sample_.variables();
        return rows.for_each([&](std::uint32_t row) {
            const double error = residual(leaf, values, row);
            out[row] += sign * weights[row] * error * error;
        });
    }
    const double total = leaf.weight();
    const std::uint32_t majority = leaf.majority().label;
    for (std::uint32_t first = rows.next(0); first < sample_.rows();) {
        const std::uint32_t label = sample_.label(first);
        const std::uint32_t end = sample_.of_class(label).end;
        const double loss =
            sign * objective_.class_loss(label, leaf.weight_of(label), total, label == majority);
        if (loss != 0)
            rows.for_each(first, end, [&](std::uint32_t row) { out[row] += loss * weights[row]; });
        first = rows.next(end);
    }
}

}  // namespace quarry::trees
