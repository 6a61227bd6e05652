#include "kernels/trees/fitter.h"

#include <limits>
#include <numeric>

namespace quarry::trees {
namespace {

std::uint32_t rank_of(std::uint32_t item) { return item >> 16; }
std::uint32_t row_of(std::uint32_t item) { return item & 0xffff; }

// Calls visit(items) for each stretch of one rank.
template <typename Visit>
void for_each_rank(std::span<const std::uint32_t> items, const Visit& visit) {
    for (std::size_t begin = 0, end = 0; begin < items.size(); begin = end) {
        while (end < items.size() && rank_of(items[end]) == rank_of(items[begin])) ++end;
        visit(items.subspan(begin, end - begin));
    }
}

void add_rightly_classed(const Sample& sample, TreeView tree, const RowSet& rows, RowSet& out) {
    if (!tree[0].test) {
        const Sample::Class& own = sample.of_class(tree[0].label);
        return out.add(rows, own.first, own.end);
    }
    add_rightly_classed(sample, left_of(tree), RowSet(rows, *tree[0].test, true), out);
    add_rightly_classed(sample, right_of(tree), RowSet(rows, *tree[0].test, false), out);
}

}  // namespace

RowSet rightly_classed(const Sample& sample, TreeView tree, const RowSet& rows) {
    RowSet right = sample.none();
    add_rightly_classed(sample, tree, rows, right);
    return right;
}

// Ranks up to `low` go left, and those from `high` on go right.
struct Fitter::Cut {
    double score = -std::numeric_limits<double>::infinity();
    std::uint32_t low = 0;
    std::uint32_t high = 0;
    bool missing_left = false;

    bool found() const { return low < high; }
};

// Gini's impurity, less a constant and negated: each side's sum of squared class weights over its
// weight.
class Fitter::Impurity {
public:
    explicit Impurity(Fitter& fitter) : fitter_(fitter) {
        fitter.class_sums_.resize(2 * fitter.sample_.problem().classes());
    }

    void reset() {
        for (const std::uint32_t row : fitter_.rows_) sums(row)[0] = sums(row)[1] = 0;
        weights_ = squares_ = {};
        for (const std::uint32_t row : fitter_.rows_) add(row, 1, fitter_.weight(row));
    }

    void move_left(std::uint32_t row) {
        add(row, 0, fitter_.weight(row));
        add(row, 1, -fitter_.weight(row));
    }

    // Of cuts that tie, as all do between classes of one size, the most even makes a shallow tree.
    double value() const {
        const double product = weights_[0] * weights_[1];
        return (squares_[0] * weights_[1] + squares_[1] * weights_[0]) / product +
               product * evenness_;
    }

    void weigh_evenness() { evenness_ = 1e-6 / weights_[1]; }

private:
    double* sums(std::uint32_t row) { return &fitter_.class_sums_[2 * fitter_.sample_.label(row)]; }

    void add(std::uint32_t row, int side, double weight) {
        double& sum = sums(row)[side];
        squares_[side] += weight * (2 * sum + weight);
        sum += weight;
        weights_[side] += weight;
    }

    Fitter& fitter_;
    std::array<double, 2> weights_{};
    std::array<double, 2> squares_{};
    double evenness_ = 0;
};

Fitter::Verdict Fitter::judge(const RowSet& rows) const {
    Verdict verdict;
    double most = 0;
    sample_.for_each_class(rows, [&](std::uint32_t label, std::uint32_t count) {
        const double weight = count * sample_.of_class(label).weight;
        verdict.errors += std::min(weight, most);
        if (weight > most) verdict.label = label;
        most = std::max(weight, most);
    });
    return verdict;
}

// Appends the subtree to `out`, and returns its errors and penalties.
double Fitter::settle(TreeView tree, const RowSet& rows, std::uint32_t depth, bool prune,
                      Tree& out) const {
    const Node& node = tree[0];
    const std::size_t at = out.size();
    std::optional<double> below;
    if (node.test && depth < limits_.max_depth) {
        const RowSet left(rows, *node.test, true);
        const RowSet right(rows, *node.test, false);
        if (prune && left.next(0) == kMaxSampleRows) {
            return settle(right_of(tree), rows, depth, prune, out);
        }
        if (prune && right.next(0) == kMaxSampleRows) {
            return settle(left_of(tree), rows, depth, prune, out);
        }
        out.push_back({node.test});
        below = settle(left_of(tree), left, depth + 1, prune, out);
        *below += settle(right_of(tree), right, depth + 1, prune, out);
        out[at].size = static_cast<std::uint32_t>(out.size() - at);
        if (!prune) return *below;
    }
    const Verdict verdict = judge(rows);
    const double cost = verdict.errors + limits_.penalty;
    if (below && *below < cost) return *below;
    out.resize(at);
    out.push_back({.label = verdict.label.value_or(node.label)});
    return cost;
}

Tree Fitter::settled(TreeView tree, bool prune) const {
    Tree out;
    out.reserve(tree.size());
    settle(tree, sample_.all(), 0, prune, out);
    return out;
}

// One row in each `stride`, which is a power of two up to 32.
void Fitter::gather(const RowSet& rows, std::uint32_t stride) {
    RowSet some = rows;
    const std::uint64_t every = UINT64_MAX / ((std::uint64_t{1} << stride) - 1);
    const std::uint64_t taken = every << rng_.below(stride);
    for (std::uint64_t& word : some.bits()) word &= taken;
    rows_.resize(some.count(0, sample_.rows()));
    std::uint16_t* out = rows_.data();
    some.for_each([&](std::uint32_t row) { *out++ = static_cast<std::uint16_t>(row); });
}

void Fitter::sort_items() {
    constexpr std::size_t kMinForRadix = 48;
    if (items_.size() < kMinForRadix) return std::sort(items_.begin(), items_.end());
    spare_.resize(items_.size());
    std::array<std::array<std::uint16_t, 256>, 2> places{};
    for (const Item item : items_) {
        ++places[0][item >> 16 & 255];
        ++places[1][item >> 24];
    }
    for (std::size_t pass = 0; pass < 2; ++pass) {
        const unsigned shift = 16 + 8 * pass;
        if (places[pass][items_[0] >> shift & 255] == items_.size()) continue;
        std::exclusive_scan(places[pass].begin(), places[pass].end(), places[pass].begin(), 0);
        for (const Item item : items_) spare_[places[pass][item >> shift & 255]++] = item;
        items_.swap(spare_);
    }
}

void Fitter::sort_by(std::uint32_t feature) {
    const Sample::Rank* ranks = sample_.ranks(feature);
    items_.resize(rows_.size());
    for (std::size_t i = 0; i < rows_.size(); ++i)
        items_[i] = Item{ranks[rows_[i]]} << 16 | rows_[i];
    sort_items();
}

// Ranks the items' categories by their share of one class, and returns them in that order. With
// two classes, the best subset is a prefix of it (Breiman and others).
std::vector<Word> Fitter::order_categories(std::uint32_t label) {
    std::vector<std::pair<double, std::span<const Item>>> groups;
    for_each_rank(items_, [&](std::span<const Item> group) {
        std::array<double, 2> weights{};
        for (const Item item : group) {
            weights[sample_.label(row_of(item)) == label ? 1 : 0] += weight(row_of(item));
        }
        groups.emplace_back(weights[1] / (weights[0] + weights[1]), group);
    });
    std::ranges::stable_sort(groups, {}, [](const auto& group) { return group.first; });
    std::vector<Word> categories;
    spare_.clear();
    for (const auto& [share, group] : groups) {
        for (const Item item : group) spare_.push_back(categories.size() << 16 | row_of(item));
        categories.push_back(rank_of(group[0]));
    }
    items_.swap(spare_);
    return categories;
}

// The best cut of the sorted items. Missing values, which are last, are tried on either side.
template <typename Score>
Fitter::Cut Fitter::sweep(const Feature& feature, Score& score) const {
    std::size_t present = items_.size();
    while (feature.ordered() && present > 0 &&
           rank_of(items_[present - 1]) == Sample::kMissingRank) {
        --present;
    }
    Cut best;
    for (const bool missing_left : {false, true}) {
        if (missing_left && present == items_.size()) break;
        Score own = score;
        own.reset();
        for (std::size_t i = present; missing_left && i < items_.size(); ++i) {
            own.move_left(row_of(items_[i]));
        }
        const std::size_t end = missing_left ? present : std::min(present + 1, items_.size());
        for (std::size_t i = 1; i < end; ++i) {
            own.move_left(row_of(items_[i - 1]));
            if (rank_of(items_[i - 1]) == rank_of(items_[i])) continue;
            if (const double value = own.value(); value > best.score) {
                best = {value, rank_of(items_[i - 1]), rank_of(items_[i]), missing_left};
            }
        }
    }
    return best;
}

Split Fitter::ordered_split(std::uint32_t feature, const Cut& cut) const {
    const Feature& about = sample_.problem().features[feature];
    if (cut.high == Sample::kMissingRank) return {feature, any_value(about)};
    return {feature,
            between(about, sample_.value(feature, cut.low), sample_.value(feature, cut.high), 0.5),
            cut.missing_left};
}

// The work is a random one of a few sizes. So trees differ, and a faint pattern is still found.
std::optional<Split> Fitter::best_split(const RowSet& rows) {
    constexpr std::uint32_t kMaxFeatures = 24;
    const std::vector<Feature>& features = sample_.problem().features;
    const auto tried = std::min(static_cast<std::uint32_t>(features.size()), kMaxFeatures);
    const std::uint32_t wanted = 48U << rng_.below(rng_.one_in(4) ? 6 : 3);
    gather(rows, std::clamp(std::bit_floor(rows.count(0, sample_.rows()) / wanted), 1U, 32U));
    if (rows_.size() < 2) return std::nullopt;

    Impurity impurity(*this);
    impurity.reset();
    impurity.weigh_evenness();
    const std::uint32_t label = sample_.label(rows_[rng_.below(rows_.size())]);
    Cut best;
    std::uint32_t chosen = 0;
    std::vector<Word> order;
    for (std::uint32_t i = 0, first = rng_.below(features.size()); i < tried; ++i) {
        const std::uint32_t feature =
            tried < features.size() ? rng_.below(features.size()) : (first + i) % tried;
        sort_by(feature);
        std::vector<Word> categories;
        if (!features[feature].ordered()) categories = order_categories(label);
        if (const Cut cut = sweep(features[feature], impurity); cut.score > best.score) {
            best = cut;
            chosen = feature;
            order = std::move(categories);
        }
    }
    if (!best.found()) return std::nullopt;
    if (features[chosen].ordered()) return ordered_split(chosen, best);
    Split split{chosen, Key(ceil_div(features[chosen].categories, 32U))};
    for (const Word category : std::span(order).first(best.high)) split.set(category, true);
    return split;
}

Tree Fitter::grow(const RowSet& rows, std::uint32_t levels) {
    const Verdict verdict = judge(rows);
    const bool may_pay = levels > 0 && splits_left_ > 0 && verdict.errors > limits_.penalty;
    std::optional<Split> split = may_pay ? best_split(rows) : std::nullopt;
    if (!split) return {{.label = verdict.label.value_or(0)}};
    --splits_left_;
    TestPtr test = sample_.make_test(std::move(*split));
    const Tree left = grow(RowSet(rows, *test, true), levels - 1);
    const Tree right = grow(RowSet(rows, *test, false), levels - 1);
    return join(std::move(test), left, right);
}

// Sums the rows' gains in bands of ranks, which needs no sort, and keeps in `rows_` only the two
// bands around the best edge and the missing values. Returns the gain of the bands before them.
template <typename Gain>
double Fitter::narrow_rows(std::uint32_t feature, const Gain& gain) {
    constexpr std::uint32_t kBands = 64;
    const Sample::Rank* ranks = sample_.ranks(feature);
    const int shift = std::bit_width(sample_.values(feature) / kBands);
    const auto band_of = [&](std::uint32_t row) {
        return std::min<std::uint32_t>(ranks[row] >> shift, kBands);
    };
    std::array<double, kBands + 1> sums{};
    std::array<bool, kBands + 1> used{};
    for (const std::uint32_t row : rows_) {
        sums[band_of(row)] += gain(row);
        used[band_of(row)] = true;
    }
    std::exclusive_scan(sums.begin(), sums.end(), sums.begin(), 0.0);
    const auto edge = static_cast<std::uint32_t>(std::ranges::max_element(sums) - sums.begin());
    const std::uint32_t first = std::max(edge, 1U) - 1;
    std::uint32_t last = edge;
    while (last < kBands && !used[last]) ++last;
    std::erase_if(rows_, [&](std::uint32_t row) {
        return band_of(row) - first > last - first && band_of(row) < kBands;
    });
    return sums[first];
}

// Only the rows that just one side classes rightly have a say.
std::optional<Split> Fitter::best_route(TreeView tree, const RowSet& rows, std::uint32_t feature) {
    constexpr std::size_t kMaxSorted = 512;
    const Test& own = *tree[0].test;
    const RowSet wants_left = rightly_classed(sample_, left_of(tree), rows);
    RowSet caring = rightly_classed(sample_, right_of(tree), rows);
    const auto weight_left = [&](const RowSet& some) {
        double sum = 0;
        sample_.for_each_class(RowSet(some, own, true),
                               [&](std::uint32_t label, std::uint32_t count) {
                                   sum += count * sample_.of_class(label).weight;
                               });
        return sum;
    };
    // No row weighs less than 1.
    const double to_beat = weight_left(wants_left) - weight_left(caring) + 0.5;
    for (std::size_t i = 0; i < caring.bits().size(); ++i) caring.bits()[i] ^= wants_left.bits()[i];
    gather(caring, 1);
    if (rows_.empty()) return std::nullopt;

    struct Gain {
        const Fitter& fitter;
        const RowSet& wants_left;
        double sum = 0;

        double operator()(std::uint32_t row) const {
            return fitter.weight(row) * (2 * int{wants_left.has(row)} - 1);
        }
        void reset() { sum = 0; }
        void move_left(std::uint32_t row) { sum += (*this)(row); }
        double value() const { return sum; }
    } gain{*this, wants_left};

    const Feature& about = sample_.problem().features[feature];
    const double before =
        about.ordered() && rows_.size() > kMaxSorted ? narrow_rows(feature, gain) : 0;
    sort_by(feature);
    if (about.ordered()) {
        const Cut cut = sweep(about, gain);
        return before + cut.score > to_beat ? std::optional(ordered_split(feature, cut))
                                            : std::nullopt;
    }
    Split split{feature, own.feature == feature ? own.words : Key(ceil_div(about.categories, 32U))};
    double total = 0;
    for_each_rank(items_, [&](std::span<const Item> group) {
        gain.reset();
        for (const Item item : group) gain.move_left(row_of(item));
        if (gain.value() != 0) split.set(rank_of(group[0]), gain.value() > 0);
        total += std::max(gain.value(), 0.0);
    });
    return total > to_beat ? std::optional(split) : std::nullopt;
}

}  // namespace quarry::trees
