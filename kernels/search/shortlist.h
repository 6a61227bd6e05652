// The first pass of a search, written once for every processor: it drives a coarse scan over tiles
// and delivers the rows that could not be ruled out.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/core/time_slice.h"
#include "kernels/search/coarse_scan.h"
#include "kernels/search/step_sizer.h"

namespace quarry::search {

// The most host memory that one unit of a coarse scan's capacity can cost: the coarse scan's own
// buffer, twice as many held here, and their copy when they are grouped by query.
inline constexpr std::size_t kHostBytesPerCandidate = 5 * sizeof(Candidate);

class Shortlist {
public:
    // Scores candidates exactly, and lowers the limits by what it finds.
    using Rerank = std::function<void(std::span<const Candidate>, std::span<float> limits)>;

    Shortlist(CoarseScan& coarse, const CoarseScanTask& task, StepSizer steps, Rerank rerank);

    // Scans the chosen tiles, and reranks every candidate before it returns. Like Candidate::tile,
    // `chosen` indexes `tile_refs`.
    void run(std::span<const TileRef> tile_refs, std::span<const std::uint32_t> chosen,
             TimeSlice& time_slice, Executor& executor);

    std::span<const float> limits() const { return limits_; }

private:
    std::size_t take_turn(std::span<const TileRef> tile_refs, std::span<const std::uint32_t> rest,
                          const TimeSlice& time_slice, Executor& executor);
    void scan_batch(std::span<const Run> runs, Executor& executor);
    void scan(Blocks blocks, Executor& executor);
    void drain();
    bool thin_out();
    void prune();
    void rerank();

    CoarseScan& coarse_;
    CoarseScanTask task_;
    StepSizer steps_;
    Rerank rerank_;
    BatchSizing sizing_{};
    std::vector<float> limits_;
    std::vector<Candidate> candidates_;
    std::size_t held_ = 0;        // by the coarse scan
    std::size_t block_work_ = 0;  // pairs of a row and a query in the average block of this batch
};

}  // namespace quarry::search
