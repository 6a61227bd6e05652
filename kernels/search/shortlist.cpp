#include "kernels/search/shortlist.h"

#include <algorithm>
#include <cmath>
#include <mutex>

namespace quarry::search {

Shortlist::Shortlist(CoarseScan& coarse, const CoarseScanTask& task, StepSizer steps, Rerank rerank)
    : coarse_(coarse),
      task_(task),
      steps_(std::move(steps)),
      rerank_(std::move(rerank)),
      limits_(task.limits.begin(), task.limits.end()) {
    task_.limits = limits_;
    // Each query ends with a few more than k.
    candidates_.reserve(std::min<std::size_t>(2 * limits_.size() * task.k, task.capacity));
}

void Shortlist::run(std::span<const TileRef> tile_refs, std::span<const std::uint32_t> chosen,
                    TimeSlice& time_slice, Executor& executor) {
    while (!chosen.empty()) {
        std::unique_lock lock(time_slice);
        chosen = chosen.subspan(take_turn(tile_refs, chosen, time_slice, executor));
        // A job that often gives way gathers many candidates, and nobody should wait for those.
        lock.unlock();
        thin_out();
    }
    prune();
    rerank();
}

// Returns how many tiles are done: all, unless another job wants the processor.
std::size_t Shortlist::take_turn(std::span<const TileRef> tile_refs,
                                 std::span<const std::uint32_t> rest, const TimeSlice& time_slice,
                                 Executor& executor) {
    std::vector<EncodedRef> copies(rest.size());
    for (std::size_t i = 0; i < rest.size(); ++i) copies[i] = tile_refs[rest[i]].copy;
    sizing_ = coarse_.begin(task_);
    const std::unique_ptr<Feed> feed = coarse_.feed(copies, sizing_.batch_bytes);

    std::vector<Run> runs;
    runs.reserve(std::min(copies.size(), kMaxBatchTiles));
    std::size_t next = 0;
    do {
        runs.clear();
        std::uint32_t blocks = 0;
        for (const std::byte* codes : feed->next()) {
            const std::uint32_t rows = tile_refs[rest[next]].tile.rows();
            runs.push_back({codes, blocks, rest[next++], rows});
            blocks += ceil_div(rows, kBlockRows);
        }
        scan_batch(runs, executor);
    } while (next < rest.size() && !time_slice.contended());
    coarse_.drain(candidates_, limits_);
    held_ = 0;
    return next;
}

void Shortlist::scan_batch(std::span<const Run> runs, Executor& executor) {
    const std::uint32_t blocks = runs.back().first_block + ceil_div(runs.back().rows, kBlockRows);
    std::size_t all_rows = 0;
    for (const Run& run : runs) all_rows += run.rows;
    block_work_ = all_rows * limits_.size() / blocks;
    coarse_.load(runs);
    Blocks left{0, blocks};
    if (!steps_.is_seeded()) {
        const Blocks seed = steps_.seed(runs, left, sizing_);
        // An earlier pass may have given every query a limit.
        if (std::ranges::any_of(limits_, [](float limit) { return !(limit < INFINITY); }))
            coarse_.seed(seed);
    }
    while (left.count > 0) {
        const Blocks step = steps_.step(runs, left, sizing_);
        scan(step, executor);
        left = {step.first + step.count, left.count - step.count};
    }
}

// A scan that overflows has still lowered the limits, which is enough when the rows merely came in
// an unlucky order. When ties are the cause, halving ends at one block, which always fits.
void Shortlist::scan(Blocks blocks, Executor& executor) {
    std::vector<Blocks> waiting{blocks};
    while (!waiting.empty()) {
        executor.checkpoint();
        const Blocks next = waiting.back();
        waiting.pop_back();
        if (held_ > task_.capacity / 2) drain();
        const std::size_t held = coarse_.scan(next);
        if (held <= task_.capacity) {
            held_ = held;
            executor.credit(next.count * block_work_);
            continue;
        }
        coarse_.rewind(held_);
        drain();
        const std::uint32_t half = next.count / 2;
        waiting.push_back({next.first + half, next.count - half});
        if (half > 0) waiting.push_back({next.first, half});
    }
}

void Shortlist::drain() {
    coarse_.drain(candidates_, limits_);
    held_ = 0;
    if (thin_out()) coarse_.set_limits(limits_);
}

// Returns whether it had to rerank the candidates.
bool Shortlist::thin_out() {
    if (candidates_.size() <= task_.capacity) return false;
    prune();
    if (candidates_.size() <= task_.capacity / 2) return false;
    rerank();
    return true;
}

void Shortlist::prune() {
    std::erase_if(candidates_, [&](const Candidate& candidate) {
        return candidate.lower > limits_[candidate.query];
    });
}

void Shortlist::rerank() {
    rerank_(candidates_, limits_);
    candidates_.clear();
}

}  // namespace quarry::search
