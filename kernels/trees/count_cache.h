// The summaries of the leaves that passes have counted, and the leaves that wait for one. A
// leaf is known by its conditions in any order, so a tree costs a pass only what is new in it.
#pragma once

#include <deque>

#include "kernels/trees/counting_pass.h"
#include "kernels/trees/objective.h"
#include "kernels/trees/sample.h"

namespace quarry::trees {

class CountCache {
public:
    CountCache(const Sample& sample, reduction::Strategy strategy)
        : sample_(sample), strategy_(strategy) {}

    // Gives each leaf its summary, which is empty until next_counting_pass() has returned
    // null. The tree's tests must live until then. `path` leads to it, if it is a subtree.
    void ask(Tree& tree, std::vector<Condition> path = {});

    // Takes the last counting pass's summaries, once, and returns whether leaves still wait.
    bool take_answers();

    // Does the same, and returns the next pass to make, if any.
    CountingPass* next_counting_pass(Executor& executor);

    // Empties each tree that has a leaf which still waits. None waits afterwards.
    void give_up(std::span<Tree> trees);

    // Not while leaves wait.
    void forget();
    std::size_t bytes() const { return bytes_ + (counting_pass_ ? counting_pass_->bytes() : 0); }

private:
    struct Waiting {
        Leaf leaf;
        Summary* summary;
    };

    void ask(std::span<Node> tree, std::uint64_t key, std::vector<Condition>& conditions);
    std::vector<std::uint32_t> scarce_classes(std::span<const Condition> conditions,
                                              std::uint64_t key) const;

    const Sample& sample_;
    Objective objective_{sample_.problem()};
    reduction::Strategy strategy_;
    std::unordered_map<std::uint64_t, std::shared_ptr<Summary>> known_;
    std::deque<Waiting> waiting_;
    std::unique_ptr<CountingPass> counting_pass_;
    std::size_t asked_ = 0;  // of those waiting, by the counting pass
    std::size_t bytes_ = 0;
};

}  // namespace quarry::trees
