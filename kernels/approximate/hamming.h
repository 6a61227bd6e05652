// A search by signatures: a coarse scan counts differing bits, and the rows with few are scored
// exactly.
//
// The differing bits of a row at a given angle are binomial. So a row that is nearer than the k-th
// lies, with a known probability, within a radius that follows from the k-th's distance alone,
// whatever the data. The answer is the k nearest rows within the least radius that covers the k-th
// of the rows within it. That definition does not mention an order, and so the answer is the same
// however the tiles are cut, cached or assigned.
#pragma once

#include <mutex>

#include "kernels/approximate/signature.h"
#include "kernels/core/time_slice.h"
#include "kernels/search/codes.h"
#include "kernels/search/ranking.h"

namespace quarry::approximate {

// The differing bits of two vectors at some cosine distance.
struct Binomial {
    Binomial(std::uint32_t bits, double distance);

    double mean;
    double deviation;  // a little more, for the skew of small means
};

// How far a radius goes beyond the mean.
struct Reach {
    std::uint32_t bits = 0;
    float deviations = 0;
    std::uint32_t more_bits = 0;

    int radius(double distance) const;
};

// Turns the signatures at the ends of a tile's payloads into the coarse scans' copy of signs.
class SignLayout final : public Layout {
public:
    explicit SignLayout(std::uint32_t words) : words_(words) {}

    // With the int8 copy after it, for a search::Refinement. The host would take longer to score a
    // GPU's candidates than that takes for an exact search.
    SignLayout(std::uint32_t words, const TileView& sample)
        : words_(words),
          codes_(std::make_unique<search::Codes>(Metric::cosine, search::Precision::int8, sample)) {
    }

    const search::Codes* codes() const { return codes_.get(); }

    std::size_t bytes(const TileView& tile) const override;
    std::any encode(const TileView& tile, std::span<std::byte> copy,
                    Executor& executor) const override;

private:
    std::size_t sign_bytes(const TileView& tile) const;

    std::uint32_t words_;
    std::unique_ptr<search::Codes> codes_;
};

struct HammingPlan {
    Reach reach;
    std::uint32_t depth = 0;      // k, and the rows that earlier rounds have returned
    std::uint64_t most_rows = 0;  // that one query may score; an exact search is faster past that
};

inline constexpr std::uint32_t kMaxHammingDepth = 4096;

class HammingSearch {
public:
    // The ranking gets its hits only in finish(). It and the queries' signatures must outlive this.
    HammingSearch(search::Ranking& ranking, std::span<const Word> signatures,
                  const HammingPlan& plan);

    static constexpr std::size_t kMinPassBytes = 2 * kMiB;
    static constexpr std::size_t kPassBytes = 12 * kMiB;

    // What it holds for each query, generously.
    static std::size_t state_bytes(std::size_t k) { return 8 * k * sizeof(Scored) + 256; }

    struct Pass {
        const SignLayout& layout;
        std::span<const TileRef> tile_refs;
        search::CoarseScan& coarse;
        TimeSlice& time_slice;
        Executor& executor;
        std::size_t host_bytes;
    };

    // As Search::pass.
    RowMarks pass(const Pass& pass);

    // Takes the rows that pass() has marked.
    void score_fetched(const TileRef& tile_ref, Executor& executor);

    // A query that the signatures could not settle gets no hits.
    void finish();

private:
    using RowRef = search::Ranking::RowRef;

    struct Scored {
        int hamming;
        Hit hit;
    };

    struct Query {
        // Each was among the k nearest of the rows with no more differing bits. In order of those.
        std::vector<Scored> front;
        int radius;
        float ceiling;  // a coarse scan has dropped rows beyond this
        std::uint64_t rows = 0;

        float limit() const { return std::min(ceiling, static_cast<float>(radius)); }
    };

    bool refines(const Pass& pass) const;
    void scan(const Pass& pass, std::size_t first, std::size_t count, RowMarks& wanted);
    void rerank(std::span<const TileRef> tile_refs, std::span<const search::Candidate> candidates,
                std::size_t first, Executor& executor);
    void rerank_alone(std::span<const TileRef> tile_refs,
                      std::span<const search::Candidate> candidates, std::size_t query,
                      Executor& executor);
    void score(std::size_t query, std::span<const RowRef> sorted, Executor& executor);
    void merge(std::size_t query, std::span<const RowRef> rows, std::span<const double> distances);
    bool afford(Query& query, std::size_t rows) const;

    search::Ranking& ranking_;
    std::span<const Word> signatures_;
    HammingPlan plan_;
    std::uint32_t words_;
    std::uint32_t
        lead_;  // the rows with the fewest differing bits, by which the coarse scan finds its limit
    std::uint32_t slot_bits_;
    std::mutex mutex_;  // guards the queries
    std::vector<Query> queries_;
};

}  // namespace quarry::approximate
