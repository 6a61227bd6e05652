#include "kernels/search/step_sizer.h"

#include <cmath>
#include <map>

namespace quarry::search {

StepSizer::StepSizer(const RowMasks* masks, std::size_t first, std::size_t end, std::uint32_t k)
    : masks_(masks), queries_(end - first), k_(k) {
    std::map<std::size_t, std::size_t> queries;
    for (std::size_t query = first; query < end; ++query)
        ++queries[masks != nullptr ? masks->filter_of(query) : 0];
    for (const auto& [filter, count] : queries) groups_.push_back({filter, count});
}

Blocks StepSizer::seed(std::span<const Run> runs, Blocks left, const BatchSizing& sizing) {
    const std::size_t rows = std::max(sizing.seed_rows, std::size_t{8} * k_);
    left.count = std::min<std::size_t>(left.count, ceil_div<std::size_t>(rows, kBlockRows));
    return take(runs, left, HUGE_VAL);
}

Blocks StepSizer::step(std::span<const Run> runs, Blocks left, const BatchSizing& sizing) {
    const auto kept_share = [&](std::size_t seen_rows) {
        return k_ / static_cast<double>(std::max<std::size_t>(seen_rows, k_));
    };
    for (Group& group : groups_)
        group.candidates_per_row = static_cast<double>(group.queries) * kept_share(group.seen_rows);
    // Half a row more, so that rounding cannot cost a block.
    const double rows =
        static_cast<double>(std::max(seen_rows_ * sizing.growth, sizing.least_rows)) + 0.5;
    return take(runs, left, rows * static_cast<double>(queries_) * kept_share(seen_rows_));
}

// Whole tiles come first, since the masks know how many of their rows pass.
Blocks StepSizer::take(std::span<const Run> runs, Blocks left, double candidates) {
    Blocks taken{left.first, 0};
    const Run* run = &run_of(runs.data(), static_cast<std::uint32_t>(runs.size()), left.first);
    const auto extend = [&](std::uint32_t most) {
        if (taken.count == left.count) return false;
        const std::uint32_t next = taken.first + taken.count;
        while (run != &runs.back() && run[1].first_block <= next) ++run;
        const std::uint32_t own = next - run->first_block;
        const Blocks more{
            own, std::min({most, left.count - taken.count, ceil_div(run->rows, kBlockRows) - own})};
        const double expected = offer(*run, more);
        if (expected > candidates && taken.count + more.count > 1) return false;
        accept();
        candidates -= expected;
        taken.count += more.count;
        return true;
    };
    for (const std::uint32_t most : {kMaxTileRows / kBlockRows, 8U, 1U}) {
        while (extend(most)) {
        }
    }
    return taken;
}

// Counts the rows that pass in some of a run's own blocks. Returns the candidates to expect.
double StepSizer::offer(const Run& run, Blocks blocks) {
    const std::uint32_t first = blocks.first * kBlockRows;
    const std::uint32_t end = std::min(run.rows, first + blocks.count * kBlockRows);
    offered_rows_ = end - first;
    double expected = 0;
    for (Group& group : groups_) {
        group.offered_rows =
            masks_ != nullptr ? masks_->count(group.filter, run.tile, first, end) : offered_rows_;
        expected += group.offered_rows * group.candidates_per_row;
    }
    return expected;
}

void StepSizer::accept() {
    seen_rows_ += offered_rows_;
    for (Group& group : groups_) group.seen_rows += group.offered_rows;
}

}  // namespace quarry::search
