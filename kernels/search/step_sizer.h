// How far each step of a coarse scan goes. Limits are fixed within a step, so a query that has seen
// s rows keeps about k of every s more. Only the rows that pass its filter count: if a tenant's
// rows are stored together, its queries have no limit until the scan arrives there.
#pragma once

#include "kernels/search/coarse_scan.h"
#include "kernels/search/row_masks.h"

namespace quarry::search {

class StepSizer {
public:
    // For the queries from `first` to `end`. `masks` is null if they may have every row.
    StepSizer(const RowMasks* masks, std::size_t first, std::size_t end, std::uint32_t k);

    // Both return a prefix of `left`, of at least one block, and count its rows as seen.
    // The seed gives the queries their first limits.
    Blocks seed(std::span<const Run> runs, Blocks left, const BatchSizing& sizing);

    // A step is expected to keep about as many candidates as one without filters would.
    Blocks step(std::span<const Run> runs, Blocks left, const BatchSizing& sizing);

    bool is_seeded() const { return seen_rows_ > 0; }

private:
    // The queries that share a filter.
    struct Group {
        std::size_t filter;
        std::size_t queries;
        std::size_t seen_rows = 0;
        double candidates_per_row = 0;  // in this step
        std::uint32_t offered_rows = 0;
    };

    Blocks take(std::span<const Run> runs, Blocks left, double candidates);
    double offer(const Run& run, Blocks blocks);
    void accept();

    const RowMasks* masks_;
    std::size_t queries_;
    std::uint32_t k_;
    std::vector<Group> groups_;
    std::size_t seen_rows_ = 0;
    std::uint32_t offered_rows_ = 0;
};

}  // namespace quarry::search
