// Which queries of a batch go to which lists.
#pragma once

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "kernels/search/ranking.h"

namespace quarry::search {

// A centroid's id, which must pass for a TID. The bits above it belong to the scan.
constexpr std::uint64_t centroid_id(std::uint32_t list) { return std::uint64_t{list} << 16 | 1; }
constexpr std::uint32_t list_of_centroid(std::uint64_t id) {
    return static_cast<std::uint32_t>(id >> 16);
}

class Routes {
public:
    // `nearest` ranks the centroids of lists 1 to `lists` for each query.
    Routes(const Ranking& nearest, std::uint32_t lists)
        : lists_per_query_(nearest.spec().k), starts_(std::size_t{lists} + 2) {
        const auto for_routes = [&](const auto& visit) {
            for (std::size_t query = nearest.size(); query-- > 0;) {
                for (const Hit& hit : nearest.best(query).hits()) {
                    visit(static_cast<std::uint32_t>(query), list_of_centroid(hit.rank.id));
                }
            }
        };
        for_routes([&](std::uint32_t /*query*/, std::uint32_t list) {
            if (list == kNoList || list > lists) throw std::out_of_range("a centroid has no list");
            if (starts_[list]++ == 0) lists_.push_back(list);
        });
        std::ranges::sort(lists_);
        std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
        queries_.resize(starts_.back());
        for_routes(
            [&](std::uint32_t query, std::uint32_t list) { queries_[--starts_[list]] = query; });
    }

    std::size_t lists_per_query() const { return lists_per_query_; }

    // Those that any query goes to, in ascending order.
    std::span<const std::uint32_t> lists() const { return lists_; }

    // In ascending order.
    std::span<const std::uint32_t> queries(std::uint32_t list) const {
        const std::uint32_t end = starts_.at(std::size_t{list} + 1);
        return std::span(queries_).first(end).subspan(starts_[list]);
    }

    bool leads(std::size_t query, const TileView& tile) const {
        return std::ranges::binary_search(queries(tile.list()), query);
    }

    // Each tile's probing queries among the queries from `first` to `end`, which count from 0
    // there.
    std::vector<ProbingQueries> probing_queries(std::span<const TileRef> tile_refs,
                                                std::size_t first, std::size_t end,
                                                std::vector<std::uint32_t>& members) const {
        std::vector<ProbingQueries> of_lists(starts_.size());
        std::vector<ProbingQueries> of_tile_refs;
        for (const TileRef& tile_ref : tile_refs) {
            const std::span<const std::uint32_t> all = queries(tile_ref.tile.list());
            ProbingQueries& probing = of_lists[tile_ref.tile.list()];
            if (probing.count == 0) {
                probing.first = static_cast<std::uint32_t>(members.size());
                for (auto at = std::ranges::lower_bound(all, first); at != all.end() && *at < end;
                     ++at) {
                    members.push_back(static_cast<std::uint32_t>(*at - first));
                    ++probing.count;
                }
            }
            of_tile_refs.push_back(probing);
        }
        return of_tile_refs;
    }

private:
    std::size_t lists_per_query_;
    std::vector<std::uint32_t> starts_;  // of each list in queries_
    std::vector<std::uint32_t> queries_;
    std::vector<std::uint32_t> lists_;
};

}  // namespace quarry::search
