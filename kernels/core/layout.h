// A layout turns a tile into the copy that one kernel reads. Caches hold such copies without
// knowing what is in them.
#pragma once

#include <any>
#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "kernels/core/executor.h"
#include "kernels/core/tile.h"

namespace quarry {

// No layout's copy of a tile is larger: half of the values, and the padding of short rows.
inline constexpr std::size_t kMaxCopyBytes = 5 * kMiB;

class Layout {
public:
    Layout() = default;
    Layout(const Layout&) = delete;
    Layout& operator=(const Layout&) = delete;
    virtual ~Layout() = default;

    virtual std::size_t bytes(const TileView& tile) const = 0;

    // Fills `copy`, and returns the metadata on it that must stay on the host.
    virtual std::any encode(const TileView& tile, std::span<std::byte> copy,
                            Executor& executor) const = 0;
};

// A copy in host memory, or in the memory of the device that is to read it.
struct EncodedRef {
    const std::byte* data = nullptr;
    std::size_t bytes = 0;
    bool on_device = false;
};

class ColumnCache;

// A tile as a job sees it.
struct TileRef {
    TileView tile;
    EncodedRef copy = {};
    const std::any* metadata = nullptr;
    ColumnCache* columns = nullptr;  // if the tile is cached
};

// For the tiles that have any, by their index: one mark for each row.
using RowMarks = std::map<std::size_t, std::vector<bool>>;

}  // namespace quarry
