// The loop that every processor shares:
//
//     while (CountingPass* pass = evolution.next_pass(executor)) pass->count(tiles, ...);
//
// Nothing in it depends on a clock, but for the time limit, or on the number of threads.
#pragma once

#include <chrono>

#include "kernels/trees/count_cache.h"
#include "kernels/trees/fitter.h"
#include "kernels/trees/outcome.h"

namespace quarry::trees {

class Evolution {
public:
    using Clock = std::chrono::steady_clock;
    // Is told from time to time how much memory the evolution takes, and may throw.
    using Hold = std::function<void(std::size_t bytes)>;

    // The time limit counts from `start`.
    Evolution(const Sample& sample, const Options& options, Clock::time_point start, Hold hold);

    // Null at the end. Each generation is credited to the executor.
    CountingPass* next_pass(Executor& executor);

    Outcome outcome() const;

private:
    enum class Stage : std::uint8_t { fresh, evolving, polishing, confirming, done };

    struct Individual {
        Tree tree;
        double cost = 0;          // its loss and penalties
        std::uint64_t shape = 0;  // the same for trees that differ in thresholds or order alone
    };

    void advance(Executor& executor);
    bool out_of_time() const;
    std::optional<Stop> reason_to_stop() const;
    void breed(Executor& executor);
    std::optional<Tree> offspring(std::uint32_t number) const;
    bool promising(const Tree& tree) const;
    double sampling_error(const Tree& tree, const Tree& rival) const;
    void select(Executor& executor);
    void set_penalty(double loss);
    double mean_penalty() const;
    bool is_optimal() const;
    Tree settled(Tree counted) const;
    std::size_t bytes_of(const Tree& tree) const;
    void hold() const { hold_(population_bytes_ + brood_bytes_ + count_cache_.bytes()); }
    void try_polish(Executor& executor);
    void apply_polish();

    const Sample& sample_;
    Options options_;
    Estimator estimator_;
    Penalty penalty_;
    Clock::time_point start_;
    Hold hold_;
    CountCache count_cache_;
    double baseline_ = 0;  // the loss of a single leaf
    double heaviest_ = 1;  // the most rows that one of the sample stands for
    std::size_t population_bytes_ = 0;
    std::size_t brood_bytes_ = 0;

    Stage stage_ = Stage::fresh;
    Effort effort_;
    std::uint32_t last_gain_ = 0;  // the generation
    double cost_at_gain_ = 0;
    std::vector<Individual> population_;  // the best first, and each of its own shape
    std::vector<Tree> brood_;             // being counted
    std::vector<std::pair<std::size_t, TestPtr>> trials_;  // for each of the brood, in polishing
};

}  // namespace quarry::trees
