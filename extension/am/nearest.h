// The entries of an index in the order of their distance from a query, visible or not.
#pragma once

#include <optional>
#include <vector>

#include "extension/search/round.h"

namespace quarry::index {

struct Neighbour {
    std::uint64_t id;
    std::optional<double> distance;  // nothing for NULL

    // As SQL sorts: NaN after the numbers, and NULL last.
    friend bool operator<(const Neighbour& a, const Neighbour& b) {
        if (!a.distance || !b.distance) return a.distance.has_value() && !b.distance;
        return Rank{*a.distance, a.id} < Rank{*b.distance, b.id};
    }
};

// Between calls it holds nothing but memory, so an idle cursor is in nobody's way.
class Nearest {
public:
    // With no query every distance is NULL, and any order will do.
    Nearest(Relation index, Vector query, Snapshot snapshot);

    const Meta& meta() const { return reader_.meta(); }
    Metric metric() const { return spec_.metric; }
    bool has_distances() const { return searching_; }

    // Sizes the first round for so many rows, of which a share is expected to pass a filter.
    void expect(double rows, double passing_share);

    // Every entry, exactly, in growing rounds that each resume after the one before.
    std::optional<Neighbour> peek();
    std::optional<Neighbour> next();

    // Apart from those: the nearest `count` by approximation. Nothing if the settings or the count
    // call for an exact search.
    std::optional<search::Hits> approximate(std::uint32_t count);

private:
    search::Hits run(search::Round round);
    void search_round();

    Reader reader_;
    std::vector<float> query_;
    std::size_t query_end_;
    search::Spec spec_;
    bool searching_;
    client::JobRecord record_;
    search::Hits hits_;
    std::size_t next_hit_ = 0;
    std::vector<std::uint64_t> nulls_;
    std::uint32_t next_segment_ = 0;
};

}  // namespace quarry::index
