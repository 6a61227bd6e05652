#include "kernels/search/shortlist.h"

#include <algorithm>
#include <mutex>

namespace quarry::search {

Shortlist::Shortlist(Sieve& sieve, const SieveTask& task, Settle settle)
    : sieve_(sieve),
      task_(task),
      settle_(std::move(settle)),
      limits_(task.limits.begin(), task.limits.end()) {
    task_.limits = limits_;
}

void Shortlist::run(std::span<const Piece> pieces, Turn& turn, Executor& executor) {
    for (std::size_t done = 0; done < pieces.size();) {
        const std::lock_guard lock(turn);
        done = take_turn(pieces, done, turn, executor);
    }
    prune();
    settle();
}

// Returns how many pieces are done: all, unless another job wants the processor.
std::size_t Shortlist::take_turn(std::span<const Piece> pieces, std::size_t first, const Turn& turn,
                                 Executor& executor) {
    std::vector<CopyRef> copies(pieces.size() - first);
    std::ranges::transform(pieces.subspan(first), copies.begin(), &Piece::copy);
    pace_ = sieve_.begin(task_);
    const std::unique_ptr<Feed> feed = sieve_.feed(copies, pace_.batch_bytes);

    std::vector<Run> runs;
    std::size_t next = first;
    do {
        runs.clear();
        std::uint32_t blocks = 0;
        std::size_t rows = 0;
        for (const std::byte* codes : feed->next()) {
            runs.push_back({codes, blocks, static_cast<std::uint32_t>(next)});
            rows += pieces[next].tile.rows();
            blocks += ceil_div(pieces[next++].tile.rows(), kBlockRows);
        }
        sieve_.load(runs);
        block_work_ = rows * limits_.size() / blocks;
        sift_batch(blocks, executor);
    } while (next < pieces.size() && !turn.contended());
    drain();
    return next;
}

// Limits are fixed within a sift, and one over g times the rows seen keeps about g k per query.
void Shortlist::sift_batch(std::uint32_t blocks, Executor& executor) {
    if (seen_blocks_ == 0) {
        const std::size_t rows = std::max(pace_.seed_rows, std::size_t{8} * task_.k);
        seen_blocks_ = std::min<std::size_t>(blocks, ceil_div<std::size_t>(rows, kBlockRows));
        sieve_.seed({0, static_cast<std::uint32_t>(seen_blocks_)});
    }
    for (std::uint32_t first = 0; first < blocks;) {
        const auto count = static_cast<std::uint32_t>(
            std::min<std::size_t>(blocks - first, seen_blocks_ * pace_.growth));
        sift({first, count}, executor);
        first += count;
        seen_blocks_ += count;
    }
}

// A sift that overflows has still lowered the limits, which is enough when the rows merely came in
// an unlucky order. When ties are the cause, halving ends at one block, which always fits.
void Shortlist::sift(Blocks blocks, Executor& executor) {
    std::vector<Blocks> waiting{blocks};
    while (!waiting.empty()) {
        executor.checkpoint();
        const Blocks next = waiting.back();
        waiting.pop_back();
        if (held_ > task_.capacity / 2) drain();
        const std::size_t held = sieve_.sift(next);
        if (held <= task_.capacity) {
            held_ = held;
            executor.credit(next.count * block_work_);
            continue;
        }
        sieve_.rewind(held_);
        drain();
        const std::uint32_t half = next.count / 2;
        waiting.push_back({next.first + half, next.count - half});
        if (half > 0) waiting.push_back({next.first, half});
    }
}

void Shortlist::drain() {
    sieve_.drain(candidates_, limits_);
    held_ = 0;
    if (candidates_.size() <= task_.capacity) return;
    prune();
    if (candidates_.size() <= task_.capacity / 2) return;
    settle();
    sieve_.set_limits(limits_);
}

void Shortlist::prune() {
    std::erase_if(candidates_, [&](const Candidate& candidate) {
        return candidate.lower > limits_[candidate.query];
    });
}

void Shortlist::settle() {
    settle_(candidates_, limits_);
    candidates_.clear();
}

}  // namespace quarry::search
