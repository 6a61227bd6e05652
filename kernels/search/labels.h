// A search can be restricted to the rows whose payloads start with certain bytes: a label. Rows
// that are sorted by label then cost nothing unless they have it, and no more than others if they
// do.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/layout.h"

namespace quarry::search {

// What all the payloads of a tile start with, and how far those of each block agree.
struct SharedPrefixes {
    SharedPrefixes() = default;
    explicit SharedPrefixes(const TileView& rows);

    std::string tile;
    std::vector<std::uint8_t> block_lengths;
};

// The rows of some tiles that have a label.
struct Labelled {
    // The tiles' metadata is that of Codes.
    Labelled(std::span<const TileRef> tile_refs, std::string_view label);

    struct Place {
        std::uint32_t tile_ref;
        std::uint32_t row;
    };

    // Runs of blocks in which every row has it, for a coarse scan. Their tiles tell only rows().
    std::vector<TileRef> runs;
    std::vector<Place> starts;  // of each run

    // The others, by tile, less the outliers and the blanks.
    std::map<std::uint32_t, std::vector<std::uint32_t>> strays;

private:
    void add_run(const TileRef& tile_ref, Place start, std::uint32_t end_row);
    void add_blocks(const TileRef& tile_ref, std::uint32_t index, std::string_view label);
};

}  // namespace quarry::search
