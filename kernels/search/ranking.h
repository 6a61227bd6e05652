// The exact half of a search: each query's nearest rows so far, by the float64 distance.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kernels/core/layout.h"
#include "kernels/core/top_k.h"
#include "kernels/search/sieve.h"
#include "kernels/vector/distance.h"

namespace quarry::search {

struct Spec {
    Metric metric = Metric::cosine;
    std::uint32_t dimensions = 0;
    std::uint32_t k = 0;
    bool with_extras = true;  // whether hits carry them
};

class Ranking {
public:
    // `after` is empty, or holds for each query the rank to resume after. The queries must outlive
    // the ranking.
    Ranking(const Spec& spec, std::span<const float> queries, std::span<const Rank> after);

    const Spec& spec() const { return spec_; }
    std::span<const float> queries() const { return queries_; }
    std::size_t size() const { return best_.size(); }
    const TopK& best(std::size_t query) const { return best_[query]; }

    std::uint64_t rows_scored() const { return rows_scored_; }

    // Scores every row of a tile that has its values, for the queries from `first` to `end`.
    void score_all(const TileView& tile, std::size_t first, std::size_t end, Executor& executor);

    // The key above which a row is of no use to a query, given best(query).
    using Limit = std::function<float(std::size_t query)>;

    // Scores the candidates of queries from `first` on, which count from 0 in Candidate::query.
    // Passes over those in bare tiles.
    void score(std::span<const Piece> pieces, std::span<const Candidate> candidates,
               std::size_t first, const Limit& limit, Executor& executor);

    // Ends the search, and puts every query's hits in order.
    void sort(Executor& executor);

private:
    struct RowRef {
        const TileView* tile;
        std::uint32_t row;
        float lower;
    };

    void score_query(std::size_t query, std::span<RowRef> rows, const Limit& limit,
                     Executor& executor);
    void score_rows(std::size_t query, std::span<const RowRef> rows, Executor& executor);
    void for_queries(std::span<const std::size_t> starts, Executor& executor,
                     const std::function<void(std::size_t, Executor&)>& task) const;

    Spec spec_;
    std::span<const float> queries_;
    std::vector<TopK> best_;
    std::atomic<std::uint64_t> rows_scored_{0};
};

}  // namespace quarry::search
