// Exact k nearest neighbours for a batch of queries, over tiles that arrive in any order.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "kernels/core/time_slice.h"
#include "kernels/search/coarse_scan.h"
#include "kernels/search/codes.h"
#include "kernels/search/ranking.h"
#include "kernels/search/row_masks.h"

namespace quarry::search {

// Memory that a search holds from start to end, for each query, apart from long payloads.
constexpr std::size_t state_bytes_per_query(const Spec& spec) {
    return spec.dimensions * (sizeof(float) + sizeof(std::int16_t)) + spec.dimensions / 8 + 256 +
           std::size_t{spec.k} * sizeof(Hit);
}

class Search {
public:
    Search(const Spec& spec, QueryList queries, std::span<const Rank> after)
        : ranking_(spec, std::move(queries), after) {}

    Ranking& ranking() { return ranking_; }
    const Ranking& ranking() const { return ranking_; }

    // Host memory that a pass can make good use of. It makes do with kMinPassBytes.
    static constexpr std::size_t kMinPassBytes = 2 * kMiB;
    std::size_t pass_bytes() const;

    struct Pass {
        std::shared_ptr<const Codes> codes;  // that made the tiles' copies
        std::span<const TileRef> tile_refs;
        CoarseScan& coarse;
        TimeSlice& time_slice;
        Executor& executor;
        std::size_t host_bytes;
    };

    // Searches the tiles. A codes-only tile adds nothing to the ranking: the result marks, for each
    // tile, the rows that the caller must fetch and pass again with their values.
    // Threads may call this at once, each with its own coarse scan.
    RowMarks pass(const Pass& pass);

private:
    struct Slice;

    std::shared_ptr<const CodedQueries> coded_for(const Pass& pass);
    RowMarks pass_masked(const Pass& pass, const RowMasks* masks);
    void score_directly(Slice& slice);
    void scan(Slice& slice);
    void rerank(Slice& slice, std::span<const Candidate> candidates);
    void rerank_unscanned(Slice& slice, std::span<const float> limits);
    MarkedTile marked(std::size_t tile, std::size_t query) const;
    float limit(const Slice& slice, std::size_t query) const;

    std::mutex mutex_;  // guards all below
    Ranking ranking_;
    std::shared_ptr<const Codes> codes_;
    std::shared_ptr<const CodedQueries> coded_;
};

}  // namespace quarry::search
