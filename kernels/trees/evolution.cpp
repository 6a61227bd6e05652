#include "kernels/trees/evolution.h"

#include <atomic>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "kernels/trees/breeder.h"
#include "kernels/trees/polish.h"

namespace quarry::trees {
namespace {

constexpr std::size_t kMaxCountCacheBytes = 4 * kMiB;

// Calls task(0) to task(count - 1), with `between` and a checkpoint every few milliseconds.
void run_in_turns(
    Executor& executor, std::size_t count, const std::function<void(std::size_t)>& task,
    const std::function<void()>& between = [] {}) {
    constexpr std::chrono::milliseconds kTimeSlice{20};
    for (std::atomic<std::size_t> next{0}; next < count; executor.checkpoint()) {
        const auto end = Evolution::Clock::now() + kTimeSlice;
        executor.run(std::min<std::size_t>(executor.width(), count - next), [&](std::size_t) {
            for (std::size_t i = next++; i < count; i = next++) {
                task(i);
                if (Evolution::Clock::now() >= end) break;
            }
        });
        between();
    }
}

// Each leaf adds its class, and which features bound it from which side.
std::uint64_t shape_of(TreeView tree, const Problem& problem, std::uint64_t bounds = 0) {
    if (!tree[0].test) return mix(bounds, tree[0].label);
    const std::uint32_t feature = tree[0].test->feature;
    const std::uint32_t other = problem.features[feature].ordered() ? 1 : 0;
    return shape_of(left_of(tree), problem, bounds | std::uint64_t{1} << 2 * feature % 63) +
           shape_of(right_of(tree), problem,
                    bounds | std::uint64_t{1} << (2 * feature + other) % 63);
}

ClassHistogram merged(const ClassHistogram& a, const ClassHistogram& b) {
    constexpr std::size_t kMaxPicked = 8;
    ClassHistogram sum;
    std::ranges::merge(a.counts, b.counts, std::back_inserter(sum.counts), {}, &ClassCount::label,
                       &ClassCount::label);
    for (std::size_t i = 1; i < sum.counts.size(); ++i) {
        if (sum.counts[i].label != sum.counts[i - 1].label) continue;
        sum.counts[i].rows += std::exchange(sum.counts[i - 1].rows, 0);
    }
    std::erase_if(sum.counts, [](const ClassCount& count) { return count.rows == 0; });
    sum.picked = a.picked;
    sum.picked.insert(sum.picked.end(), b.picked.begin(), b.picked.end());
    if (sum.picked.size() > kMaxPicked) sum.picked.resize(kMaxPicked);
    return sum;
}

// Appends a counted subtree to `out`, less the tests that do not pay for their leaves.
struct Pruning {
    std::shared_ptr<const ClassHistogram> histogram;
    double cost;
};

Pruning prune(TreeView tree, double penalty, Tree& out) {
    const std::size_t at = out.size();
    std::shared_ptr<const ClassHistogram> histogram = tree[0].histogram;
    std::optional<double> below;
    if (tree[0].test) {
        out.push_back({tree[0].test});
        const Pruning left = prune(left_of(tree), penalty, out);
        const Pruning right = prune(right_of(tree), penalty, out);
        if (left.histogram->counts.empty() || right.histogram->counts.empty()) {
            if (!left.histogram->counts.empty()) out.pop_back();
            const auto first = out.begin() + static_cast<std::ptrdiff_t>(at);
            out.erase(first, first + (left.histogram->counts.empty() ? 2 : 1));
            return left.histogram->counts.empty() ? right : left;
        }
        out[at].size = static_cast<std::uint32_t>(out.size() - at);
        histogram = std::make_shared<ClassHistogram>(merged(*left.histogram, *right.histogram));
        below = left.cost + right.cost;
    }
    const double cost = static_cast<double>(histogram->errors()) + penalty;
    if (below && *below < cost) return {histogram, *below};
    out.resize(at);
    out.push_back({.label = histogram->majority().label, .histogram = histogram});
    return {histogram, cost};
}

Tree pruned(TreeView tree, double penalty) {
    Tree out;
    prune(tree, penalty, out);
    return out;
}

// At best, each leaf holds the whole of one of the largest classes.
double least_cost(std::vector<std::uint64_t> class_rows, const Limits& limits) {
    std::ranges::sort(class_rows, std::greater());
    const std::size_t most =
        std::min<std::size_t>(class_rows.size(), 1U << std::min(limits.max_depth, 30U));
    std::size_t leaves = 1;
    while (leaves<most&& static_cast<double>(class_rows[leaves])> limits.penalty) ++leaves;
    const auto rest = std::span(class_rows).subspan(leaves);
    return static_cast<double>(std::reduce(rest.begin(), rest.end())) +
           limits.penalty * static_cast<double>(leaves);
}

std::uint64_t errors_of(TreeView tree) {
    std::uint64_t errors = 0;
    for (const Node& node : tree) errors += node.test ? 0 : node.histogram->errors();
    return errors;
}

// What a leaf must win back by default, in rows. It is the greatest of three:
//   - a share of the errors of a single leaf, which keeps a tree small however many rows there are,
//     but lets a rare class, or each of many, pay for its leaves;
//   - about what the best test gains by chance among one class's part of the `errors` that a
//     good tree is left with;
//   - over half a row, since it takes two leaves to cut one odd row out.
double default_penalty(std::span<const std::uint64_t> class_rows, std::uint64_t errors) {
    const std::uint64_t baseline =
        std::reduce(class_rows.begin(), class_rows.end()) - std::ranges::max(class_rows);
    const double others = std::max(static_cast<double>(class_rows.size()) - 1, 1.0);
    const double share = std::min(0.002, 0.25 / static_cast<double>(class_rows.size()));
    return std::max({share * static_cast<double>(baseline),
                     0.3 * std::sqrt(static_cast<double>(errors) / others), 0.6});
}

}  // namespace

Evolution::Evolution(const Sample& sample, const Options& options, Clock::time_point start,
                     Hold hold)
    : sample_(sample),
      options_(options),
      limits_{0, options.max_depth},
      start_(start),
      hold_(std::move(hold)),
      count_cache_(sample, options.strategy) {
    set_complexity(0);
}

void Evolution::set_complexity(std::uint64_t errors) {
    const std::vector<std::uint64_t>& class_rows = sample_.problem().class_rows;
    const auto rows = static_cast<double>(std::reduce(class_rows.begin(), class_rows.end()));
    complexity_ = options_.complexity.value_or(default_penalty(class_rows, errors) / rows);
    limits_.penalty = complexity_ * rows;
    least_cost_ = least_cost(class_rows, limits_);
}

double Evolution::cost_of(TreeView tree) const {
    return static_cast<double>(errors_of(tree)) + limits_.penalty * leaves_of(tree);
}

// An offspring must beat the tree of its own shape or, if there is none, the worst. Only the rows
// that the two class differently bear on that, and so on the sample's error. The best few get the
// benefit of the doubt, since only a pass can tune them further.
bool Evolution::promising(const Tree& tree) const {
    constexpr std::size_t kElite = 2;
    constexpr double kDeviations = 2;
    if (!sample_.faithful()) return true;
    const auto twin =
        std::ranges::find(population_, shape_of(tree, sample_.problem()), &Individual::shape);
    if (twin == population_.end() && population_.size() < options_.population) return true;
    const Individual& rival = twin != population_.end() ? *twin : population_.back();

    RowSet won = rightly_classed(sample_, tree, sample_.all());
    // The errors that the sample shows are certain, whatever the other rows add.
    const std::uint32_t errors = sample_.rows() - count_bits(won.bits());
    if (!sample_.whole() && errors + limits_.penalty * leaves_of(tree) >= rival.cost) return false;
    RowSet lost = won;
    for (std::size_t i = 0; i < rival.rightly.size(); ++i) {
        won.bits()[i] &= ~rival.rightly[i];
        lost.bits()[i] = rival.rightly[i] & ~lost.bits()[i];
    }
    double loss = limits_.penalty * (static_cast<double>(leaves_of(tree)) - leaves_of(rival.tree));
    double variance = 0;
    for (const RowSet* rows : {&won, &lost}) {
        sample_.for_each_class(*rows, [&](std::uint32_t label, std::uint32_t count) {
            const double weight = sample_.of_class(label).weight;
            loss += (rows == &won ? -weight : weight) * count;
            variance += weight * (weight - 1) * count;
        });
    }
    if (sample_.whole()) return loss <= 0;
    if (static_cast<std::size_t>(&rival - population_.data()) >= kElite) {
        const double excess = rival.cost - population_.front().cost;
        if (twin != population_.end() || excess > limits_.penalty) return loss < 0;
    }
    // A row that the sample lacks could be as heavy as any that it has.
    double heaviest = 0;
    for (const Node& node : tree)
        heaviest = std::max(heaviest, sample_.of_class(node.label).weight);
    return loss <= kDeviations * std::sqrt(variance + heaviest * heaviest);
}

// The better of two draws is selection by linear rank.
std::optional<Tree> Evolution::offspring(std::uint32_t number) const {
    constexpr std::uint32_t kEliteShare = 6;
    RandomGenerator rng(sample_.problem().seed, effort_.generations, number);
    Breeder breeder(sample_, limits_, rng);
    const auto draw = [&]() -> const Tree& {
        const std::uint32_t one = rng.below(population_.size());
        return population_[std::min(one, rng.below(population_.size()))].tree;
    };
    Tree tree;
    if (population_.empty()) {
        tree = breeder.random_tree();
    } else {
        const Tree& parent = rng.one_in(kEliteShare) ? population_.front().tree : draw();
        tree = breeder.offspring(parent, draw());
        if (std::ranges::equal(tree, parent, {}, &Node::test, &Node::test)) return std::nullopt;
    }
    if (leaves_of(tree) > kMaxLeaves || !promising(tree)) return std::nullopt;
    return tree;
}

void Evolution::breed(Executor& executor) {
    std::vector<std::optional<Tree>> trees(options_.population);
    std::atomic<std::size_t> bytes{0};
    const auto make = [&](std::size_t i) {
        std::optional<Tree> tree = i > 0 && out_of_time() ? std::nullopt : offspring(i);
        if (tree) bytes += bytes_of(*tree);
        trees[i] = std::move(tree);
    };
    run_in_turns(executor, trees.size(), make, [&] {
        brood_bytes_ = bytes;
        hold();
    });
    for (std::optional<Tree>& tree : trees) {
        if (!tree) continue;
        count_cache_.ask(brood_.emplace_back(std::move(*tree)));
        hold();
        executor.checkpoint();
    }
    effort_.offspring += trees.size();
}

// Offspring win ties, so that the population can drift across a plateau.
void Evolution::select(Executor& executor) {
    std::erase_if(brood_, [](const Tree& tree) { return tree.empty(); });
    if (population_.empty()) set_complexity(errors_of(std::ranges::min(brood_, {}, errors_of)));
    std::vector<Individual> all(brood_.size());
    run_in_turns(executor, all.size(), [&](std::size_t i) {
        Tree tree = pruned(brood_[i], limits_.penalty);
        const RowSet rightly = rightly_classed(sample_, tree, sample_.all());
        all[i] = {{},
                  cost_of(tree),
                  shape_of(tree, sample_.problem()),
                  {rightly.bits().begin(), rightly.bits().end()}};
        all[i].tree = std::move(tree);
    });
    effort_.counted += brood_.size();
    brood_.clear();
    const double before = population_.empty() ? 0 : population_.front().cost;
    std::ranges::move(population_, std::back_inserter(all));
    std::ranges::stable_sort(
        all, {}, [](const Individual& one) { return std::pair(one.cost, one.tree.size()); });
    population_.clear();
    std::unordered_set<std::uint64_t> shapes;
    for (Individual& one : all) {
        if (population_.size() == options_.population) break;
        if (shapes.insert(one.shape).second) population_.push_back(std::move(one));
    }
    if (population_.front().cost < before) last_gain_ = effort_.generations;

    all.clear();
    if (count_cache_.bytes() > kMaxCountCacheBytes) count_cache_.forget();
    population_bytes_ = brood_bytes_ = 0;
    for (const Individual& one : population_) population_bytes_ += bytes_of(one.tree);
}

// Trees share most of their tests and class histograms, and each pays its share of them.
std::size_t Evolution::bytes_of(const Tree& tree) const {
    const std::size_t bits = sample_.all().bits().size_bytes();
    std::size_t bytes = bits + tree.capacity() * sizeof(Node);
    const auto share = [](std::size_t whole, long owners) { return whole / std::max(owners, 1L); };
    for (const Node& node : tree) {
        if (node.test) {
            bytes += share(bits + node.test->words.size() * sizeof(Word), node.test.use_count());
        } else if (node.histogram) {
            bytes += share(node.histogram->counts.size() * sizeof(ClassCount),
                           node.histogram.use_count());
        }
    }
    return bytes;
}

bool Evolution::out_of_time() const {
    const std::chrono::duration<double> spent = Clock::now() - start_;
    return options_.seconds && spent.count() >= *options_.seconds;
}

std::optional<Stop> Evolution::reason_to_stop() const {
    if (population_.front().cost <= least_cost_) return Stop::optimal;
    if (effort_.generations - last_gain_ >= options_.patience) return Stop::patience;
    if (effort_.generations >= options_.max_generations) return Stop::max_generations;
    return out_of_time() ? std::optional(Stop::time_limit) : std::nullopt;
}

// Each trial is only the path to its node and the subtree there, with one test changed.
void Evolution::try_polish(Executor& executor) {
    const Tree& best = population_.front().tree;
    for (std::size_t node = 0; node < best.size(); ++node) {
        if (!best[node].test) continue;
        for (TestPtr& test : polished_tests(sample_, best, node)) {
            Tree trial = join(test, left_of(subtree(best, node)), right_of(subtree(best, node)));
            std::vector<Condition> path;
            for_each_ancestor(best, node, [&](std::size_t ancestor, bool left) {
                path.push_back({best[ancestor].test.get(), left});
            });
            count_cache_.ask(brood_.emplace_back(std::move(trial)), std::move(path));
            trials_.emplace_back(node, std::move(test));
            executor.checkpoint();
        }
    }
}

// Each node takes its first trial that is no worse. They were tried one by one, so the tree that
// has them all is counted once more.
void Evolution::apply_polish() {
    const Tree& best = population_.front().tree;
    Tree polished = best;
    for (std::size_t i = trials_.size(); i-- > 0;) {
        const auto& [node, test] = trials_[i];
        if (brood_[i].empty()) continue;
        if (cost_of(brood_[i]) <= cost_of(subtree(best, node))) polished[node].test = test;
    }
    trials_.clear();
    brood_ = {std::move(polished)};
    count_cache_.forget();
    count_cache_.ask(brood_.front());
}

void Evolution::advance(Executor& executor) {
    switch (stage_) {
        case Stage::fresh:
            count_cache_.ask(brood_.emplace_back(Tree{{}}));
            if (sample_.problem().classes() > 1 && sample_.rows() > 0) breed(executor);
            stage_ = Stage::evolving;
            return;
        case Stage::evolving:
            select(executor);
            if (const std::optional<Stop> stop = reason_to_stop()) {
                effort_.stop = *stop;
                stage_ = Stage::polishing;
                return try_polish(executor);
            }
            ++effort_.generations;
            executor.credit(1);
            return breed(executor);
        case Stage::polishing:
            stage_ = Stage::confirming;
            return apply_polish();
        default:
            stage_ = Stage::done;
            if (brood_.front().empty() || cost_of(brood_.front()) > population_.front().cost)
                return;
            population_.front().tree = pruned(brood_.front(), limits_.penalty);
    }
}

// Past the time limit, a stage gets one pass, and loses the trees that need more.
CountingPass* Evolution::next_pass(Executor& executor) {
    if (count_cache_.take_answers() && out_of_time()) count_cache_.give_up(brood_);
    for (; stage_ != Stage::done; advance(executor)) {
        if (CountingPass* counting_pass = count_cache_.next_counting_pass(executor)) {
            ++effort_.passes;
            hold();
            return counting_pass;
        }
    }
    return nullptr;
}

}  // namespace quarry::trees
