#include "kernels/search/shortlist.h"

#include <algorithm>
#include <cmath>
#include <mutex>

namespace quarry::search {

Shortlist::Shortlist(Sieve& sieve, const SieveTask& task, Settle settle)
    : sieve_(sieve),
      task_(task),
      settle_(std::move(settle)),
      limits_(task.limits.begin(), task.limits.end()) {
    task_.limits = limits_;
    // Each query ends with a few more than k.
    candidates_.reserve(std::min<std::size_t>(2 * limits_.size() * task.k, task.capacity));
}

void Shortlist::run(std::span<const Piece> pieces, Turn& turn, Executor& executor) {
    for (std::size_t done = 0; done < pieces.size();) {
        std::unique_lock lock(turn);
        done = take_turn(pieces, done, turn, executor);
        // A job that often gives way gathers many candidates, and nobody should wait for those.
        lock.unlock();
        thin_out();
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
    runs.reserve(std::min(copies.size(), kMaxBatchTiles));
    std::size_t next = first;
    do {
        runs.clear();
        std::uint32_t blocks = 0;
        for (const std::byte* codes : feed->next()) {
            const std::uint32_t rows = pieces[next].tile.rows();
            runs.push_back({codes, blocks, static_cast<std::uint32_t>(next++), rows});
            blocks += ceil_div(rows, kBlockRows);
        }
        if (task_.audiences.empty()) {
            sift_batch(runs, executor);
        } else {
            sift_layers(runs, executor);
        }
    } while (next < pieces.size() && !turn.contended());
    sieve_.drain(candidates_, limits_);
    held_ = 0;
    return next;
}

// A query meets only a few of the tiles, so no prefix of the batch would give it a limit. The first
// blocks of all the tiles do, and then ever thicker layers follow.
void Shortlist::sift_layers(std::span<const Run> runs, Executor& executor) {
    constexpr std::uint32_t kGrowth = 4;
    const std::uint32_t seed = ceil_div(4 * std::min(task_.k, kMaxTileRows), kBlockRows);
    sieve_.seed({0, load_layer(runs, {0, seed})});
    for (Blocks layer{0, kGrowth * seed};;) {
        const std::uint32_t blocks = load_layer(runs, layer);
        if (blocks == 0) return;
        sift({0, blocks}, executor);
        const std::uint32_t end = layer.first + layer.count;
        layer = {end, kGrowth * end};
    }
}

// Loads the same blocks of each tile, and returns how many there are in all.
std::uint32_t Shortlist::load_layer(std::span<const Run> runs, Blocks layer) {
    layer_.clear();
    std::uint32_t blocks = 0;
    for (Run run : runs) {
        const std::uint32_t own = ceil_div(run.rows, kBlockRows);
        if (own <= layer.first) continue;
        run.first_block = blocks;
        run.skipped_blocks = layer.first;
        run.audience = task_.audiences[run.tile];
        layer_.push_back(run);
        blocks += std::min(own - layer.first, layer.count);
    }
    if (blocks > 0) sieve_.load(layer_);
    block_work_ = kBlockRows * task_.mean_audience();
    return blocks;
}

// Limits that an earlier pass has left need none. Those of signs have so much slack that they rule
// out little until the query's own neighbours have been seen, so there it takes a good part of the
// rows.
void Shortlist::seed(std::uint32_t blocks) {
    constexpr std::uint32_t kLeastSignBlocks = 512;
    const std::size_t rows = std::max(pace_.seed_rows, std::size_t{8} * task_.k);
    auto end = static_cast<std::uint32_t>(
        std::min<std::size_t>(blocks, ceil_div<std::size_t>(rows, kBlockRows)));
    seen_blocks_ = end;
    const bool signs = task_.precision == Precision::signs;
    if (!signs && std::ranges::all_of(limits_, [](float limit) { return limit < INFINITY; }))
        return;
    sieve_.seed({0, end});
    const std::uint32_t goal = signs ? std::min(blocks, std::max(blocks / 8, kLeastSignBlocks)) : 0;
    while (end < goal) {
        const std::uint32_t first = std::exchange(
            end, static_cast<std::uint32_t>(std::min<std::size_t>(goal, end * pace_.growth)));
        sieve_.seed({first, end - first});
        seen_blocks_ = end;
    }
}

// Limits are fixed within a sift, and one over g times the rows seen keeps about g k per query.
void Shortlist::sift_batch(std::span<const Run> runs, Executor& executor) {
    const std::uint32_t blocks = runs.back().first_block + ceil_div(runs.back().rows, kBlockRows);
    std::size_t all_rows = 0;
    for (const Run& run : runs) all_rows += run.rows;
    block_work_ = all_rows * limits_.size() / blocks;
    sieve_.load(runs);
    if (seen_blocks_ == 0) seed(blocks);
    for (std::uint32_t first = 0; first < blocks;) {
        const auto count = static_cast<std::uint32_t>(std::min<std::size_t>(
            blocks - first, std::max(seen_blocks_ * pace_.growth, pace_.least_rows / kBlockRows)));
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
    if (thin_out()) sieve_.set_limits(limits_);
}

// Returns whether it had to settle the candidates.
bool Shortlist::thin_out() {
    if (candidates_.size() <= task_.capacity) return false;
    prune();
    if (candidates_.size() <= task_.capacity / 2) return false;
    settle();
    return true;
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
