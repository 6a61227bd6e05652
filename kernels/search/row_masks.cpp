#include "kernels/search/row_masks.h"

#include "kernels/core/duplicates.h"

namespace quarry::search {
namespace {

// Rows that are worth waking a thread for, and that it gets through between two checkpoints even
// when it must sort their columns first.
constexpr std::size_t kTaskRows = 128 * kKiB;
constexpr std::size_t kTimeSliceRows = kMiB;

// Whole blocks, which a kernel may ask for.
std::uint32_t words_for(const TileRef& tile_ref) {
    return round_up(tile_ref.tile.rows(), kBlockRows) / 64;
}

// Returns how many rows it has marked. The filter may be null.
std::uint32_t mark_rows(const Filter* filter, const TileRef& tile_ref,
                        std::span<std::uint64_t> mask) {
    static const Filter kAll;
    const TileView& tile = tile_ref.tile;
    std::uint32_t count = (filter != nullptr ? *filter : kAll).mark(tile_ref, mask);
    if (tile.duplicates() != nullptr) count -= tile.duplicates()->keep_firsts(mask);
    return count;
}

}  // namespace

bool RowMasks::skip_rows(std::span<const TileRef> tile_refs) {
    return std::ranges::any_of(tile_refs, &TileView::skips_rows, &TileRef::tile);
}

std::size_t RowMasks::tiles_within(std::size_t bytes, std::span<const TileRef> tile_refs,
                                   std::span<const FilterPtr> filters) {
    const bool all = skip_rows(tile_refs);
    const auto masks = static_cast<std::size_t>(std::ranges::count_if(
        DistinctFilters(filters).filters, [&](const FilterPtr& filter) { return all || filter; }));
    std::uint32_t stride = 0;
    for (std::size_t i = 0; i < tile_refs.size(); ++i) {
        stride = std::max(stride, words_for(tile_refs[i]));
        if (i > 0 && (i + 1) * stride * masks * sizeof(std::uint64_t) > bytes) return i;
    }
    return tile_refs.size();
}

RowMasks::RowMasks(std::span<const TileRef> tile_refs, std::span<const FilterPtr> all,
                   std::size_t rows_per_score, Executor& executor) {
    DistinctFilters distinct(all);
    const std::span<const FilterPtr> filters = distinct.filters;
    places_ = std::move(distinct.places);
    direct_.resize(filters.size());
    const std::size_t tiles = tile_refs.size();
    for (const TileRef& tile_ref : tile_refs) {
        stride_ = std::max(stride_, words_for(tile_ref));
        rows_.push_back(tile_ref.tile.rows());
    }
    std::size_t size = 0;
    const bool skips = skip_rows(tile_refs);
    for (const FilterPtr& filter : filters)
        offsets_.push_back(filter || skips ? std::exchange(size, size + tiles * stride_)
                                           : MaskView::kNone);
    words_.resize(size);
    const auto mask_of = [&](std::size_t filter, std::size_t tile) {
        return std::span(words_).subspan(offsets_[filter] + tile * stride_, stride_);
    };

    // A tile meets all the filters while its columns are in the processor's cache.
    counts_.resize(filters.size() * tiles);
    const auto mark = [&](std::size_t tile) {
        const std::uint32_t rows = rows_[tile];
        for (std::size_t i = 0; i < filters.size(); ++i) {
            counts_[tile * filters.size() + i] = rows;
            if (offsets_[i] == MaskView::kNone) continue;
            const std::span<std::uint64_t> mask = mask_of(i, tile);
            std::ranges::fill(mask.subspan(ceil_div(rows, 64U)), 0);
            counts_[tile * filters.size() + i] =
                mark_rows(filters[i].get(), tile_refs[tile], mask.first(ceil_div(rows, 64U)));
        }
    };
    const std::size_t tile_rows = 64 * std::max<std::size_t>(stride_, 1);
    const std::size_t slice = ceil_div(executor.width() * kTimeSliceRows, tile_rows);
    for (std::size_t first = 0; first < tiles; first += slice) {
        executor.checkpoint();
        executor.run_ranges(std::min(slice, tiles - first),
                            ceil_div(kTaskRows, tile_rows * filters.size()),
                            [&](std::size_t begin, std::size_t end) {
                                for (std::size_t i = begin; i < end; ++i) mark(first + i);
                            });
    }

    for (std::uint32_t tile = 0; tile < tiles; ++tile) {
        const TileView& rows = tile_refs[tile].tile;
        const auto own = std::span(counts_).subspan(tile * filters.size(), filters.size());
        const std::size_t most = std::ranges::max(own);
        if (most == 0) continue;
        if (rows.codes_only() || most * rows_per_score >= rows.rows()) {
            tiles_.push_back(tile);
            partial_ |= std::ranges::min(own) < rows.rows();
            continue;
        }
        for (std::size_t i = 0; i < filters.size(); ++i) {
            const std::span<std::uint64_t> mask = mask_of(i, tile);
            for_each_bit(mask, [&](std::uint32_t row) { direct_[i].push_back({tile, row}); });
            std::ranges::fill(mask, 0);
        }
    }
}

std::uint32_t RowMasks::count(std::size_t filter, std::uint32_t tile, std::uint32_t first_row,
                              std::uint32_t end_row) const {
    const std::uint32_t in_tile = counts_[tile * offsets_.size() + filter];
    if (in_tile == 0 || end_row - first_row == rows_[tile]) return in_tile;
    if (in_tile == rows_[tile]) return end_row - first_row;
    return count_marks(std::span(words_).subspan(offsets_[filter] + tile * stride_ + first_row / 64,
                                                 ceil_div(end_row - first_row, 64U)));
}

}  // namespace quarry::search
