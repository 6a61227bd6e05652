#include "kernels/search/labels.h"

#include <algorithm>

#include "kernels/search/codes.h"

namespace quarry::search {
namespace {

std::string_view shared_by(std::string_view a, std::string_view b) {
    return a.substr(0, static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin()));
}

enum class Match : std::uint8_t { none, unknown, all };

// Of rows whose extras all start with `shared`.
Match match(std::string_view shared, std::string_view label) {
    if (shared.starts_with(label)) return Match::all;
    return label.starts_with(shared) ? Match::unknown : Match::none;
}

}  // namespace

SharedPrefixes::SharedPrefixes(const TileView& rows) {
    for (std::uint32_t first = 0; first < rows.rows(); first += kBlockRows) {
        std::string_view shared = rows.extra(first).substr(0, UINT8_MAX);
        const std::uint32_t end = std::min(rows.rows(), first + kBlockRows);
        for (std::uint32_t row = first + 1; row < end; ++row) {
            shared = shared_by(shared, rows.extra(row));
        }
        block_lengths.push_back(static_cast<std::uint8_t>(shared.size()));
        tile = first == 0 ? shared : shared_by(shared, tile);
    }
}

Labelled::Labelled(std::span<const Piece> pieces, std::string_view label) {
    runs.reserve(pieces.size());
    starts.reserve(pieces.size());
    for (std::uint32_t i = 0; i < pieces.size(); ++i) {
        const Match whole = match(remarks_of(pieces[i]).prefixes.tile, label);
        if (whole == Match::all) add_run(pieces[i], {i, 0}, pieces[i].tile.rows());
        if (whole == Match::unknown) add_blocks(pieces[i], i, label);
    }
}

// A copy is nothing but its blocks.
void Labelled::add_run(const Piece& piece, Place start, std::uint32_t end_row) {
    if (start.row >= end_row) return;
    const std::uint32_t rows = end_row - start.row;
    const std::size_t block = piece.copy.bytes / ceil_div(piece.tile.rows(), kBlockRows);
    runs.push_back({TileView({.capacity = rows, .rows = rows}, nullptr, nullptr),
                    {piece.copy.data + start.row / kBlockRows * block,
                     ceil_div(rows, kBlockRows) * block, piece.copy.on_device}});
    starts.push_back(start);
}

void Labelled::add_blocks(const Piece& piece, std::uint32_t index, std::string_view label) {
    const Remarks& remarks = remarks_of(piece);
    const TileView& tile = piece.tile;
    std::uint32_t run = 0;
    for (std::uint32_t first = 0; first < tile.rows(); first += kBlockRows) {
        const Match block = match(
            tile.extra(first).substr(0, remarks.prefixes.block_lengths[first / kBlockRows]), label);
        if (block == Match::all) continue;
        add_run(piece, {index, run}, first);
        run = first + kBlockRows;
        if (block == Match::none) continue;
        for (std::uint32_t row = first; row < std::min(run, tile.rows()); ++row) {
            if (tile.extra(row).starts_with(label) &&
                !std::ranges::binary_search(remarks.outliers, row) &&
                !std::ranges::binary_search(remarks.blanks, row)) {
                strays[index].push_back(row);
            }
        }
    }
    add_run(piece, {index, run}, tile.rows());
}

}  // namespace quarry::search
