#include "kernels/search/labels.h"

#include <algorithm>

#include "kernels/search/codes.h"

namespace quarry::search {
namespace {

std::string_view shared_by(std::string_view a, std::string_view b) {
    return a.substr(0, static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin()));
}

enum class Match : std::uint8_t { none, unknown, all };

// Of rows whose payloads all start with `shared`.
Match match(std::string_view shared, std::string_view label) {
    if (shared.starts_with(label)) return Match::all;
    return label.starts_with(shared) ? Match::unknown : Match::none;
}

}  // namespace

SharedPrefixes::SharedPrefixes(const TileView& rows) {
    for (std::uint32_t first = 0; first < rows.rows(); first += kBlockRows) {
        std::string_view shared = rows.payload(first).substr(0, UINT8_MAX);
        const std::uint32_t end = std::min(rows.rows(), first + kBlockRows);
        for (std::uint32_t row = first + 1; row < end; ++row) {
            shared = shared_by(shared, rows.payload(row));
        }
        block_lengths.push_back(static_cast<std::uint8_t>(shared.size()));
        tile = first == 0 ? shared : shared_by(shared, tile);
    }
}

Labelled::Labelled(std::span<const TileRef> tile_refs, std::string_view label) {
    runs.reserve(tile_refs.size());
    starts.reserve(tile_refs.size());
    for (std::uint32_t i = 0; i < tile_refs.size(); ++i) {
        const Match whole = match(metadata_of(tile_refs[i]).prefixes.tile, label);
        if (whole == Match::all) add_run(tile_refs[i], {i, 0}, tile_refs[i].tile.rows());
        if (whole == Match::unknown) add_blocks(tile_refs[i], i, label);
    }
}

// A copy is nothing but its blocks.
void Labelled::add_run(const TileRef& tile_ref, Place start, std::uint32_t end_row) {
    if (start.row >= end_row) return;
    const std::uint32_t rows = end_row - start.row;
    const std::size_t block = tile_ref.copy.bytes / ceil_div(tile_ref.tile.rows(), kBlockRows);
    runs.push_back({TileView({.capacity = rows, .rows = rows}, nullptr, nullptr),
                    {tile_ref.copy.data + start.row / kBlockRows * block,
                     ceil_div(rows, kBlockRows) * block, tile_ref.copy.on_device}});
    starts.push_back(start);
}

void Labelled::add_blocks(const TileRef& tile_ref, std::uint32_t index, std::string_view label) {
    const QuantizerMetadata& metadata = metadata_of(tile_ref);
    const TileView& tile = tile_ref.tile;
    std::uint32_t run = 0;
    for (std::uint32_t first = 0; first < tile.rows(); first += kBlockRows) {
        const Match block = match(
            tile.payload(first).substr(0, metadata.prefixes.block_lengths[first / kBlockRows]),
            label);
        if (block == Match::all) continue;
        add_run(tile_ref, {index, run}, first);
        run = first + kBlockRows;
        if (block == Match::none) continue;
        for (std::uint32_t row = first; row < std::min(run, tile.rows()); ++row) {
            if (tile.payload(row).starts_with(label) &&
                !std::ranges::binary_search(metadata.outliers, row) &&
                !std::ranges::binary_search(metadata.blanks, row)) {
                strays[index].push_back(row);
            }
        }
    }
    add_run(tile_ref, {index, run}, tile.rows());
}

}  // namespace quarry::search
