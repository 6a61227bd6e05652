// The sets of rows of a tile that have the same values, such as a placeholder embedding. No bound
// can tell them apart, so a search scores one of each set and gives the others its distance.
#pragma once

#include <memory>
#include <vector>

#include "kernels/core/tile.h"

namespace quarry {

class Duplicates {
public:
    static constexpr std::uint32_t kEnd = UINT16_MAX;

    // Null unless some set is large enough to be worth it. Removed rows belong to none.
    static std::shared_ptr<const Duplicates> find(const TileView& tile);

    // The rows of a set follow each other in the order of their ids.
    std::uint32_t next(std::uint32_t row) const { return next_[row]; }
    bool follows_another(std::uint32_t row) const { return follows_[row]; }

    // Clears the bits of all but the first marked row of each set, and returns how many those were.
    std::uint32_t keep_firsts(std::span<std::uint64_t> mask) const;

private:
    std::vector<std::uint16_t> firsts_;
    std::vector<std::uint16_t> next_;
    std::vector<bool> follows_;
};

}  // namespace quarry
