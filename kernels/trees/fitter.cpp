#include "kernels/trees/fitter.h"

#include <cmath>
#include <limits>
#include <numbers>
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

}  // namespace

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

// The weighted sum of squares between the two sides, times a constant. Of two classes it is also
// the fall in Gini's impurity.
class Fitter::Variance {
public:
    explicit Variance(const Fitter& fitter) : amounts_(fitter.amounts_) {
        for (const std::uint32_t row : fitter.rows_) {
            sum_ += fitter.values_[row];
            weight_ += fitter.weight(row);
        }
        const double mean = sum_ / weight_;
        for (const std::uint32_t row : fitter.rows_) {
            const double deviation = fitter.values_[row] - fitter.weight(row) * mean;
            squares_ += deviation * deviation;
        }
    }

    // On noise, the best subset gains 2 / pi variances for each category, where a threshold has
    // two sides. Among few rows, it would otherwise win every time.
    double by_chance(std::size_t categories) const {
        return 2 * std::numbers::inv_pi * squares_ * static_cast<double>(categories - 2);
    }

    void reset() { left_sum_ = left_weight_ = 0; }

    void move_left(std::uint32_t row) {
        left_sum_ += amounts_.values[row];
        left_weight_ += amounts_.weights[row];
    }

    double value() const {
        const double excess = left_sum_ * weight_ - sum_ * left_weight_;
        return excess * excess / (left_weight_ * (weight_ - left_weight_));
    }

private:
    const Amounts& amounts_;
    double sum_ = 0;
    double weight_ = 0;
    double squares_ = 0;
    double left_sum_ = 0;
    double left_weight_ = 0;
};

// What the rows on the left gain by being there.
struct Fitter::Gain {
    const double* gains;
    double sum = 0;

    void reset() { sum = 0; }
    void move_left(std::uint32_t row) { sum += gains[row]; }
    double value() const { return sum; }
};

// A regression's loss takes too long to find, and pruning will tell.
bool Fitter::may_pay(const RowSet& rows) const {
    if (sample_.problem().regression()) return true;
    Summary summary = sample_.summary_of(rows);
    estimator_.objective().fit(summary);
    return summary.counts.size() > 1 && summary.loss > penalty_.leaf;
}

// Puts some of the rows in `rows_`, and returns those. Their number is a random one of a few sizes.
// So trees differ, and a faint pattern is still found.
RowSet Fitter::gather(const RowSet& rows) {
    const std::uint32_t wanted = 48U << rng_.below(rng_.one_in(4) ? 6 : 3);
    const std::uint32_t stride =
        std::clamp(std::bit_floor(rows.count(0, sample_.rows()) / wanted), 1U, 32U);
    RowSet some = rows;
    const std::uint64_t every = UINT64_MAX / ((std::uint64_t{1} << stride) - 1);
    const std::uint64_t taken = every << rng_.below(stride);
    for (std::uint64_t& word : some.bits()) word &= taken;
    rows_.resize(some.count(0, sample_.rows()));
    std::uint16_t* out = rows_.data();
    some.for_each([&](std::uint32_t row) { *out++ = static_cast<std::uint16_t>(row); });
    return some;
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
    amounts_ = {values_.data(), sample_.weights().data()};
}

bool Fitter::has_few_ranks(std::uint32_t feature) const {
    const Feature& about = sample_.problem().features[feature];
    return (about.ordered() ? sample_.values(feature) : about.categories) <= kMaxBins;
}

// The last bin is that of the missing values.
void Fitter::bin_by(std::uint32_t feature) {
    const Sample::Rank* ranks = sample_.ranks(feature);
    bin_values_ = bin_weights_ = {};
    for (const std::uint16_t row : rows_) {
        const std::uint32_t bin = std::min<std::uint32_t>(ranks[row], kMaxBins);
        bin_values_[bin] += values_[row];
        bin_weights_[bin] += weight(row);
    }
    items_.clear();
    for (std::uint32_t bin = 0; bin <= kMaxBins; ++bin) {
        if (bin_weights_[bin] > 0)
            items_.push_back((bin < kMaxBins ? bin : Item{Sample::kMissingRank}) << 16 | bin);
    }
    amounts_ = {bin_values_.data(), bin_weights_.data()};
}

// Ranks the items' categories by the mean of their values, and returns them in that order. For a
// regression or two classes, the best subset is a prefix of it (Breiman and others).
std::vector<Word> Fitter::order_categories() {
    std::vector<std::pair<double, std::span<const Item>>> groups;
    groups.reserve(std::min<std::size_t>(items_.size(), kMaxBins));
    for_each_rank(items_, [&](std::span<const Item> group) {
        double sum = 0;
        double weights = 0;
        for (const Item item : group) {
            sum += amounts_.values[row_of(item)];
            weights += amounts_.weights[row_of(item)];
        }
        groups.emplace_back(sum / weights, group);
    });
    std::ranges::sort(groups, {},
                      [](const auto& group) { return std::pair(group.first, group.second[0]); });
    std::vector<Word> categories;
    categories.reserve(groups.size());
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

// Classes are split by one of them against the rest. A linear leaf's rows are split by what its
// model leaves unexplained, or at times by the target.
void Fitter::choose_values(const RowSet& some) {
    const Problem& problem = sample_.problem();
    if (!problem.regression()) {
        const std::uint32_t label = sample_.label(rows_[rng_.below(rows_.size())]);
        for (const std::uint32_t row : rows_)
            values_[row] = sample_.label(row) == label ? weight(row) : 0;
        return;
    }
    Summary leaf;
    if (problem.variables.size() > 1 && !rng_.one_in(3)) {
        leaf = sample_.summary_of(some);
        estimator_.objective().fit(leaf);
    }
    for (const std::uint32_t row : rows_)
        values_[row] = weight(row) * estimator_.residual(leaf, sample_.variables(), row);
}

// With more than two classes, those values only order the categories.
std::optional<Split> Fitter::best_split(const RowSet& rows) {
    constexpr std::uint32_t kMaxFeatures = 24;
    const std::vector<Feature>& features = sample_.problem().features;
    const auto tried = std::min(static_cast<std::uint32_t>(features.size()), kMaxFeatures);
    const RowSet some = gather(rows);
    if (rows_.size() < 2) return std::nullopt;
    choose_values(some);
    Variance variance(*this);
    std::optional<Impurity> impurity;
    if (sample_.problem().classes() > 2) {
        impurity.emplace(*this).reset();
        impurity->weigh_evenness();
    }
    Cut best;
    std::uint32_t chosen = 0;
    std::vector<Word> order;
    for (std::uint32_t i = 0, first = rng_.below(features.size()); i < tried; ++i) {
        const std::uint32_t feature =
            tried < features.size() ? rng_.below(features.size()) : (first + i) % tried;
        const bool binned = !impurity && has_few_ranks(feature);
        binned ? bin_by(feature) : sort_by(feature);
        std::vector<Word> categories;
        if (!features[feature].ordered()) categories = order_categories();
        Cut cut =
            impurity ? sweep(features[feature], *impurity) : sweep(features[feature], variance);
        if (!impurity && categories.size() > 2) cut.score -= variance.by_chance(categories.size());
        if (cut.score > best.score) {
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
    std::optional<Split> split =
        levels > 0 && splits_left_ > 0 && may_pay(rows) ? best_split(rows) : std::nullopt;
    if (!split) return Tree(1);
    --splits_left_;
    TestPtr test = sample_.make_test(std::move(*split));
    const Tree left = grow(RowSet(rows, *test, true), levels - 1);
    const Tree right = grow(RowSet(rows, *test, false), levels - 1);
    return join(std::move(test), left, right);
}

// Sums the rows' gains in bands of ranks, which needs no sort, and keeps in `rows_` only the two
// bands around the best edge and the missing values. Returns the gain of the bands before them.
double Fitter::narrow_rows(std::uint32_t feature) {
    constexpr std::uint32_t kBands = 64;
    const Sample::Rank* ranks = sample_.ranks(feature);
    const int shift = std::bit_width(sample_.values(feature) / kBands);
    const auto band_of = [&](std::uint32_t row) {
        return std::min<std::uint32_t>(ranks[row] >> shift, kBands);
    };
    std::array<double, kBands + 1> sums{};
    std::array<bool, kBands + 1> used{};
    for (const std::uint32_t row : rows_) {
        sums[band_of(row)] += values_[row];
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

// The leaves keep their predictions meanwhile, as in tree alternating optimisation
// (Carreira-Perpinan and Tavallali).
std::optional<Split> Fitter::best_route(TreeView tree, const RowSet& rows, std::uint32_t feature) {
    constexpr std::size_t kMaxSorted = 128;
    const Test& own = *tree[0].test;
    std::fill_n(values_.begin(), sample_.rows(), 0);
    estimator_.add_losses(right_of(tree), rows, 1, values_);
    estimator_.add_losses(left_of(tree), rows, -1, values_);
    double to_beat = 0;
    double at_stake = 0;
    rows_.resize(rows.count(0, sample_.rows()));
    std::size_t caring = 0;
    rows.for_each([&](std::uint32_t row) {
        to_beat += values_[row] * static_cast<double>(own.sample_left[row / 64] >> row % 64 & 1);
        at_stake += std::abs(values_[row]);
        rows_[caring] = static_cast<std::uint16_t>(row);
        caring += values_[row] != 0 ? 1 : 0;
    });
    rows_.resize(caring);
    if (rows_.empty()) return std::nullopt;
    to_beat += 1e-9 * at_stake;  // more than the rounding of the sums

    const Feature& about = sample_.problem().features[feature];
    const bool binned = has_few_ranks(feature);
    const double before =
        !binned && about.ordered() && rows_.size() > kMaxSorted ? narrow_rows(feature) : 0;
    binned ? bin_by(feature) : sort_by(feature);
    Gain gain{amounts_.values};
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
