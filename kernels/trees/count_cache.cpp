#include "kernels/trees/count_cache.h"

#include <unordered_set>

namespace quarry::trees {

// The sample has each class's least hashes. Where it has two rows, a pass would pick the same.
std::vector<std::uint32_t> CountCache::scarce_classes(std::span<const Condition> conditions,
                                                      std::uint64_t key) const {
    constexpr std::size_t kMaxPicks = 4;
    std::vector<std::uint32_t> labels;
    if (sample_.whole()) return labels;
    RowSet rows = sample_.all();
    for (const auto [test, left] : conditions) rows = RowSet(rows, *test, left);
    const Problem& problem = sample_.problem();
    for (std::uint32_t i = 0; i < problem.classes() && labels.size() < kMaxPicks; ++i) {
        const auto label =
            static_cast<std::uint32_t>((key % problem.classes() + i) % problem.classes());
        const Sample::Class& own = sample_.of_class(label);
        if (own.weight != 1 && rows.count(own.first, own.end) < 2) labels.push_back(label);
    }
    return labels;
}

void CountCache::ask(std::span<Node> tree, std::uint64_t key, std::vector<Condition>& conditions) {
    if (const Test* test = tree[0].test.get()) {
        tree[0].summary = nullptr;
        for (const bool left : {true, false}) {
            conditions.push_back({test, left});
            ask(tree.subspan(left ? 1 : 1 + tree[1].size), key + key_of({test, left}), conditions);
            conditions.pop_back();
        }
        return;
    }
    std::shared_ptr<Summary>& summary = known_[key];
    if (!summary) {
        constexpr std::size_t kEntryBytes = 200;
        bytes_ += kEntryBytes + conditions.size() * sizeof(Condition);
        summary = std::make_shared<Summary>();
        waiting_.push_back({{conditions, scarce_classes(conditions, key)}, summary.get()});
    }
    tree[0].summary = summary;
}

void CountCache::ask(Tree& tree, std::vector<Condition> path) {
    std::uint64_t key = 0;
    for (const Condition& condition : path) key += key_of(condition);
    ask(tree, key, path);
}

bool CountCache::take_answers() {
    const std::size_t row_bytes = 64 + sample_.problem().row_words() * sizeof(Word);
    for (std::size_t leaf = 0; leaf < asked_; ++leaf, waiting_.pop_front()) {
        Summary& summary = *waiting_.front().summary = counting_pass_->summary(leaf);
        objective_.fit(summary);
        bytes_ += summary.bytes() + summary.picked.size() * row_bytes;
    }
    asked_ = 0;
    counting_pass_ = nullptr;
    return !waiting_.empty();
}

CountingPass* CountCache::next_counting_pass(Executor& executor) {
    if (!take_answers()) return nullptr;
    counting_pass_ = std::make_unique<CountingPass>(sample_.problem(), strategy_);
    while (asked_ < waiting_.size() && !counting_pass_->full())
        counting_pass_->add(waiting_[asked_++].leaf);
    counting_pass_->begin(executor);
    return counting_pass_.get();
}

void CountCache::give_up(std::span<Tree> trees) {
    std::unordered_set<const Summary*> unknown;
    for (const Waiting& one : std::exchange(waiting_, {})) unknown.insert(one.summary);
    for (Tree& tree : trees) {
        const auto waits = [&](const Node& node) { return unknown.contains(node.summary.get()); };
        if (std::ranges::any_of(tree, waits)) tree.clear();
    }
    forget();
}

void CountCache::forget() {
    known_ = {};
    bytes_ = 0;
}

}  // namespace quarry::trees
