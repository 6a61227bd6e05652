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
    if (!tree[0].test) return mix(bounds, tree[0].estimate->majority().label);
    const std::uint32_t feature = tree[0].test->feature;
    const std::uint32_t other = problem.features[feature].ordered() ? 1 : 0;
    return shape_of(left_of(tree), problem, bounds | std::uint64_t{1} << 2 * feature % 63) +
           shape_of(right_of(tree), problem,
                    bounds | std::uint64_t{1} << (2 * feature + other) % 63);
}

// Of a subtree's inner nodes, from those of its leaves.
void add_up(std::span<Node> tree, const Objective& objective) {
    for (std::size_t node = tree.size(); node-- > 0;) {
        if (!tree[node].test) continue;
        const TreeView part = subtree(tree, node);
        tree[node].summary =
            objective.fitted(merged(*left_of(part)[0].summary, *right_of(part)[0].summary));
    }
}

// The moments of the same rows differ in their last bits, if they were added up from other leaves.
bool no_worse(TreeView tree, TreeView other) {
    return loss_of(tree, &Node::summary) <= loss_of(other, &Node::summary) * (1 + 1e-9);
}

// At best, each leaf holds the whole of one of the largest classes.
double fewest_errors(std::vector<std::uint64_t> class_rows, double penalty,
                     std::uint32_t max_depth) {
    std::ranges::sort(class_rows, std::greater());
    const std::size_t most =
        std::min<std::size_t>(class_rows.size(), 1U << std::min(max_depth, 30U));
    std::size_t leaves = 1;
    while (leaves < most && penalty < static_cast<double>(class_rows[leaves])) ++leaves;
    const auto rest = std::span(class_rows).subspan(leaves);
    return static_cast<double>(std::reduce(rest.begin(), rest.end())) +
           penalty * static_cast<double>(leaves);
}

}  // namespace

// Until the first pass, the sample has to tell the baseline.
Evolution::Evolution(const Sample& sample, const Options& options, Clock::time_point start,
                     Hold hold)
    : sample_(sample),
      options_(options),
      estimator_(sample, options.max_depth),
      start_(start),
      hold_(std::move(hold)),
      count_cache_(sample, options.strategy),
      baseline_(estimator_.estimated(Tree(1))[0].estimate->loss) {
    for (std::uint32_t label = 0; label < sample.problem().classes(); ++label)
        heaviest_ = std::max(heaviest_, sample.of_class(label).weight);
    set_penalty(0);
}

void Evolution::set_penalty(double loss) {
    const Objective& objective = estimator_.objective();
    penalty_ = options_.complexity ? Penalty{*options_.complexity * objective.unit(baseline_)}
                                   : objective.default_penalty(baseline_, loss);
}

// Of the best tree's leaves.
double Evolution::mean_penalty() const {
    const Individual& best = population_.front();
    return std::max((best.cost - loss_of(best.tree, &Node::summary)) / leaves_of(best.tree), 0.0);
}

Outcome Evolution::outcome() const {
    const Tree& best = population_.front().tree;
    const double unit = estimator_.objective().unit(baseline_);
    const double perfect = sample_.problem().criterion == Criterion::log_loss ? 0 : 1;
    return {best, effort_, options_.complexity.value_or(mean_penalty() / unit),
            perfect - population_.front().cost / unit};
}

// The standard deviation of the sample's estimate of how two trees differ in loss. Only the rows
// that they predict differently bear on it, and one that the sample lacks.
double Evolution::sampling_error(const Tree& tree, const Tree& rival) const {
    RowValues differences;
    std::fill_n(differences.begin(), sample_.rows(), 0);
    estimator_.add_losses(tree, sample_.all(), 1, differences);
    estimator_.add_losses(rival, sample_.all(), -1, differences);
    const Problem& problem = sample_.problem();
    const double unseen =
        heaviest_ * (problem.regression() ? baseline_ / static_cast<double>(problem.rows()) : 1);
    double variance = unseen * unseen;
    for (std::uint32_t row = 0; row < sample_.rows(); ++row) {
        const double left_out = 1 - 1 / sample_.of_class(sample_.label(row)).weight;
        variance += left_out * differences[row] * differences[row];
    }
    return std::sqrt(variance);
}

// An offspring must beat the tree of its own shape or, if there is none, the worst. The best few
// get the benefit of the doubt, since only a pass can tune them further.
bool Evolution::promising(const Tree& tree) const {
    constexpr std::size_t kElite = 2;
    constexpr double kDeviations = 2;
    if (!sample_.faithful()) return true;
    const auto twin =
        std::ranges::find(population_, shape_of(tree, sample_.problem()), &Individual::shape);
    if (twin == population_.end() && population_.size() < options_.population) return true;
    const Individual& rival = twin != population_.end() ? *twin : population_.back();

    const double cost = cost_of(tree, &Node::estimate, penalty_);
    const double excess = cost - cost_of(rival.tree, &Node::estimate, penalty_);
    if (sample_.whole()) return excess <= 0;
    // The loss of the sample's own rows is certain, whatever the others add.
    if (cost - loss_of(tree, &Node::estimate) * (1 - 1 / heaviest_) >= rival.cost) return false;
    if (excess < 0) return true;
    if (static_cast<std::size_t>(&rival - population_.data()) >= kElite &&
        (twin != population_.end() || rival.cost - population_.front().cost > mean_penalty())) {
        return false;
    }
    return excess <= kDeviations * sampling_error(tree, rival.tree);
}

// The better of two draws is selection by linear rank.
std::optional<Tree> Evolution::offspring(std::uint32_t number) const {
    constexpr std::uint32_t kEliteShare = 6;
    RandomGenerator rng(sample_.problem().seed, effort_.generations, number);
    Breeder breeder(estimator_, penalty_, rng);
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

// Prunes a tree by its exact summaries.
Tree Evolution::settled(Tree counted) const {
    add_up(counted, estimator_.objective());
    return estimator_.estimated(pruned(counted, &Node::summary, penalty_));
}

// Offspring win ties, so that the population can drift across a plateau.
void Evolution::select(Executor& executor) {
    // A gain counts toward patience once it adds up to what some leaves cost, or to a share of the
    // loss.
    constexpr double kGainInLeaves = 2;
    constexpr double kGainOfLoss = 0.005;
    constexpr double kMinGainInR2 = 0.0005;
    const bool first = population_.empty();
    if (first) baseline_ = brood_.front()[0].summary->loss;
    std::erase_if(brood_, [](const Tree& tree) { return tree.empty(); });
    if (first) {
        const auto loss = [](const Tree& tree) { return loss_of(tree, &Node::summary); };
        set_penalty(loss(std::ranges::min(brood_, {}, loss)));
    }
    std::vector<Individual> all(brood_.size());
    run_in_turns(executor, all.size(), [&](std::size_t i) {
        all[i].tree = settled(std::move(brood_[i]));
        all[i].cost = cost_of(all[i].tree, &Node::summary, penalty_);
        all[i].shape = shape_of(all[i].tree, sample_.problem());
    });
    effort_.counted += brood_.size();
    brood_.clear();
    std::ranges::move(population_, std::back_inserter(all));
    std::ranges::stable_sort(
        all, {}, [](const Individual& one) { return std::pair(one.cost, one.tree.size()); });
    population_.clear();
    std::unordered_set<std::uint64_t> shapes;
    for (Individual& one : all) {
        if (population_.size() == options_.population) break;
        if (shapes.insert(one.shape).second) population_.push_back(std::move(one));
    }
    all.clear();

    const Tree& best = population_.front().tree;
    const double enough = std::max(
        std::min(kGainInLeaves * mean_penalty(), kGainOfLoss * loss_of(best, &Node::summary)),
        sample_.problem().regression() ? kMinGainInR2 * baseline_ : 0);
    if (first || population_.front().cost < cost_at_gain_ - enough) {
        last_gain_ = effort_.generations;
        cost_at_gain_ = population_.front().cost;
    }

    if (count_cache_.bytes() > kMaxCountCacheBytes) count_cache_.forget();
    population_bytes_ = brood_bytes_ = 0;
    for (const Individual& one : population_) population_bytes_ += bytes_of(one.tree);
}

// Trees share most of their tests and summaries, and each pays its share of them.
std::size_t Evolution::bytes_of(const Tree& tree) const {
    const std::size_t bits = sample_.all().bits().size_bytes();
    std::size_t bytes = tree.capacity() * sizeof(Node);
    const auto share = [](std::size_t whole, long owners) { return whole / std::max(owners, 1L); };
    for (const Node& node : tree) {
        if (node.test)
            bytes += share(bits + node.test->words.size() * sizeof(Word), node.test.use_count());
        if (node.summary) bytes += share(node.summary->bytes(), node.summary.use_count());
        if (node.estimate) bytes += share(node.estimate->bytes(), node.estimate.use_count());
    }
    return bytes;
}

// Whether there is nothing left to find.
bool Evolution::is_optimal() const {
    const Problem& problem = sample_.problem();
    const Individual& best = population_.front();
    if (options_.max_depth == 0 || baseline_ <= penalty_.leaf) return true;
    if (problem.regression()) return false;
    if (problem.criterion == Criterion::accuracy && !problem.weights)
        return best.cost <= fewest_errors(problem.class_rows, penalty_.leaf, options_.max_depth);
    const auto pure = [](const Node& node) {
        return node.test || node.summary->counts.size() == 1;
    };
    return leaves_of(best.tree) == problem.classes() && std::ranges::all_of(best.tree, pure);
}

bool Evolution::out_of_time() const {
    const std::chrono::duration<double> spent = Clock::now() - start_;
    return options_.seconds && spent.count() >= *options_.seconds;
}

std::optional<Stop> Evolution::reason_to_stop() const {
    if (is_optimal()) return Stop::optimal;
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
        if (no_worse(brood_[i], subtree(best, node))) polished[node].test = test;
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
            if ((sample_.problem().classes() > 1 || sample_.problem().regression()) &&
                sample_.rows() > 0)
                breed(executor);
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
            if (brood_.front().empty()) return;
            Individual& best = population_.front();
            if (!no_worse(brood_.front(), best.tree)) return;
            best.tree = settled(std::move(brood_.front()));
            best.cost = cost_of(best.tree, &Node::summary, penalty_);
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
