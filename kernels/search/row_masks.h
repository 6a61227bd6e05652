// The filters of a search's queries, evaluated for some tiles: one bit for each row. No mask has a
// removed row, or more than one of a set of duplicates.
#pragma once

#include "kernels/core/big_vector.h"
#include "kernels/search/bounds.h"
#include "kernels/search/filter.h"

namespace quarry::search {

class RowMasks {
public:
    // Whether even a query without a filter needs a mask.
    static bool skip_rows(std::span<const TileRef> tile_refs);

    // How many tiles, from the first on, have masks that fit; at least one.
    static std::size_t tiles_within(std::size_t bytes, std::span<const TileRef> tile_refs,
                                    std::span<const FilterPtr> filters);

    // `all` is as in a QueryList. A tile is worth scanning if more than one row in
    // `rows_per_score` passes; otherwise those are left out of its mask, to be scored directly.
    RowMasks(std::span<const TileRef> tile_refs, std::span<const FilterPtr> all,
             std::size_t rows_per_score, Executor& executor);

    // The tiles in which some mask has a row.
    std::span<const std::uint32_t> tiles() const { return tiles_; }

    // None if every query may have every row of those tiles.
    std::span<const std::uint64_t> words() const {
        return partial_ ? words_ : std::span<const std::uint64_t>();
    }
    std::uint32_t stride() const { return stride_; }
    std::uint32_t offset(std::size_t query) const {
        return partial_ ? offsets_[filter_of(query)] : MaskView::kNone;
    }

    bool has(std::size_t query, std::uint32_t tile, std::uint32_t row) const {
        return MaskView{words_.data(), stride_}.has(offsets_[filter_of(query)], tile, row);
    }

    // Numbers the distinct filters.
    std::size_t filter_of(std::size_t query) const {
        return places_[places_.size() == 1 ? 0 : query];
    }

    // The rows that pass a filter, in whole blocks of one of the tiles().
    std::uint32_t count(std::size_t filter, std::uint32_t tile, std::uint32_t first_row,
                        std::uint32_t end_row) const;

    struct Place {
        std::uint32_t tile;
        std::uint32_t row;
    };
    std::span<const Place> scored_directly(std::size_t query) const {
        return direct_[filter_of(query)];
    }

private:
    std::uint32_t stride_ = 0;
    BigVector<std::uint64_t> words_;
    std::vector<std::uint32_t> places_;   // of the queries' filters
    std::vector<std::uint32_t> offsets_;  // by distinct filter
    std::vector<std::uint32_t> counts_;   // by tile, and then by distinct filter
    std::vector<std::uint32_t> rows_;     // of each tile
    std::vector<std::vector<Place>> direct_;
    std::vector<std::uint32_t> tiles_;
    bool partial_ = false;
};

}  // namespace quarry::search
