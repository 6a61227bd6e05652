// The first pass of a search, written once for every processor: it drives a sieve over tiles and
// delivers the rows that could not be ruled out.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/core/turn.h"
#include "kernels/search/sieve.h"

namespace quarry::search {

// The most host memory that one unit of a sieve's capacity can cost: the sieve's own buffer, twice
// as many held here, and their copy when they are grouped by query.
inline constexpr std::size_t kHostBytesPerCandidate = 5 * sizeof(Candidate);

class Shortlist {
public:
    // Scores candidates exactly, and lowers the limits by what it finds.
    using Settle = std::function<void(std::span<const Candidate>, std::span<float> limits)>;

    Shortlist(Sieve& sieve, const SieveTask& task, Settle settle);

    // Candidate::tile is an index into `pieces`. Settles every candidate before it returns.
    void run(std::span<const Piece> pieces, Turn& turn, Executor& executor);

    std::span<const float> limits() const { return limits_; }

private:
    std::size_t take_turn(std::span<const Piece> pieces, std::size_t first, const Turn& turn,
                          Executor& executor);
    void seed(std::uint32_t blocks);
    void sift_batch(std::span<const Run> runs, Executor& executor);
    void sift_layers(std::span<const Run> runs, Executor& executor);
    std::uint32_t load_layer(std::span<const Run> runs, Blocks layer);
    void sift(Blocks blocks, Executor& executor);
    void drain();
    bool thin_out();
    void prune();
    void settle();

    Sieve& sieve_;
    SieveTask task_;
    Settle settle_;
    Pace pace_{};
    std::vector<float> limits_;
    std::vector<Candidate> candidates_;
    std::vector<Run> layer_;
    std::size_t held_ = 0;  // by the sieve
    std::size_t seen_blocks_ = 0;
    std::size_t block_work_ = 0;  // pairs of a row and a query in the average block of this batch
};

}  // namespace quarry::search
