// The exact half of a search: each query's nearest rows so far, by the float64 distance.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/core/layout.h"
#include "kernels/core/top_k.h"
#include "kernels/search/coarse_scan.h"
#include "kernels/search/filter.h"
#include "kernels/vector/distance.h"

namespace quarry::search {

// Where rows go whose distance is NaN. In SQL that is greater than any number, so it comes first
// in a descending order of similarity, and passes any least similarity.
enum class NanOrder : std::uint8_t {
    last,
    last_past_bound,  // though max_distance is given
    first             // they get a distance of minus infinity
};

struct Spec {
    Metric metric = Metric::cosine;
    std::uint32_t dimensions = 0;
    std::uint32_t k = 0;
    bool with_payloads = true;                // whether hits carry them
    std::optional<double> max_distance = {};  // inclusive
    NanOrder nans = NanOrder::last;
    bool light_terms_are_common = false;  // of tensors; it changes only the time

    double nan_distance() const { return nans == NanOrder::first ? -HUGE_VAL : std::nan(""); }

    friend bool operator==(const Spec&, const Spec&) = default;
};

// The values of a batch of queries, one after another.
struct QueryList {
    std::span<const float> values;
    std::span<const std::size_t> ends = {};  // of each query, if they are ragged
    // None, one for all the queries, or one for each, which may be null.
    std::vector<FilterPtr> filters = {};
    // None, or for each query a bound that takes the place of Spec::max_distance.
    std::span<const double> max_distances = {};

    std::size_t size(std::uint32_t dimensions) const {
        return dimensions == kRagged ? ends.size() : values.size() / dimensions;
    }
    Vector at(std::size_t query, std::uint32_t dimensions) const {
        if (dimensions != kRagged) return values.subspan(query * dimensions, dimensions);
        return values.first(ends[query]).subspan(query == 0 ? 0 : ends[query - 1]);
    }
};

class Ranking {
public:
    using Measure = double (*)(Metric metric, Vector row, Vector query);

    // `after` is empty, or holds for each query the rank to resume after. The queries must outlive
    // the ranking.
    Ranking(const Spec& spec, QueryList queries, std::span<const Rank> after,
            Measure measure = distance);

    // The callers of offer() and score() apply these themselves.
    std::span<const FilterPtr> filters() const { return queries_.filters; }
    bool admits(std::size_t query, const Row& row) const {
        const FilterPtr none;
        const FilterPtr& filter =
            filters().empty() ? none : filters()[filters().size() == 1 ? 0 : query];
        return !filter || filter->admits(row.id, row.payload);
    }

    const Spec& spec() const { return spec_; }
    std::span<const float> queries() const { return queries_.values; }
    Vector query(std::size_t query) const { return queries_.at(query, spec_.dimensions); }
    std::size_t size() const { return best_.size(); }
    const TopK& best(std::size_t query) const { return best_[query]; }

    std::uint64_t rows_scored() const;

    // Of the payloads that do not fit inside a Hit.
    std::size_t long_payload_bytes() const;

    // Take one row: the first at a distance that is already known.
    void offer(std::size_t query, Rank rank, std::string_view payload);
    void score_row(std::size_t query, const Row& row);

    // Scores every row of a tile that has its values, for the queries from `first` to `end`.
    void score_all(const TileView& tile, std::size_t first, std::size_t end, Executor& executor);

    // The key above which a row is of no use to a query, given best(query).
    using Limit = std::function<float(std::size_t query)>;

    // Scores the candidates of queries from `first` on, which count from 0 in Candidate::query.
    // Passes over those in codes-only tiles.
    void score(std::span<const TileRef> tile_refs, std::span<const Candidate> candidates,
               std::size_t first, const Limit& limit, Executor& executor);

    struct RowRef {
        const TileView* tile;
        std::uint32_t row;
        float lower;
    };

    // The same for one query's rows, all with their values. Threads may call it at once for
    // different queries. Like a candidate, each row stands for the duplicates that follow it.
    void score_query(std::size_t query, std::span<RowRef> rows, const Limit& limit,
                     Executor& executor);

    // Ends the search, and puts every query's hits in order.
    void sort(Executor& executor);

private:
    double distance_of(Vector row, Vector query) const {
        const double found = measure_(spec_.metric, row, query);
        return std::isnan(found) && spec_.nans == NanOrder::first ? -HUGE_VAL : found;
    }
    void expect_rows_of(std::size_t length);
    void measure(std::size_t query, std::span<const RowRef> rows, std::span<double> distances,
                 Executor& executor);
    void offer_duplicates(std::size_t query, const RowRef& first, double distance);
    void score_rows(std::size_t query, std::span<const RowRef> rows, Executor& executor);
    void prefetch_query(std::size_t query, std::span<const RowRef> rows) const;
    void measure_range(Vector query, std::span<const RowRef> rows, double* distances) const;
    void for_queries(std::span<const std::size_t> starts, Executor& executor,
                     const std::function<void(std::size_t, Executor&)>& task,
                     const std::function<void(std::size_t)>& announce = nullptr) const;

    Spec spec_;
    QueryList queries_;
    Measure measure_;
    std::size_t row_cost_ = 0;  // of the rows being scored, in values
    std::vector<TopK> best_;
    std::vector<std::uint64_t> rows_scored_;  // for each query, so that threads share no counter
};

}  // namespace quarry::search
