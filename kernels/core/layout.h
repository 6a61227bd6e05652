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

// Rows that queries want, a bit for each. A search of up to kMaxMarkedQueries keeps its queries'
// marks apart, and any other puts them all under query 0.
inline constexpr std::size_t kMaxMarkedQueries = 32;

struct MarkedTile {
    std::size_t tile;
    std::size_t query = 0;

    friend auto operator<=>(const MarkedTile&, const MarkedTile&) = default;
};
using RowMarks = std::map<MarkedTile, std::vector<std::uint64_t>>;

inline void mark(RowMarks& marks, MarkedTile tile, std::uint32_t row) {
    std::vector<std::uint64_t>& words = marks[tile];
    if (words.size() <= row / 64) words.resize(row / 64 + 1);
    words[row / 64] |= std::uint64_t{1} << row % 64;
}

template <typename Visit>
void for_each_bit(std::span<const std::uint64_t> words, const Visit& visit) {
    for (std::uint32_t first = 0; std::uint64_t word : words) {
        for (; word != 0; word &= word - 1)
            visit(first + static_cast<std::uint32_t>(__builtin_ctzll(word)));
        first += 64;
    }
}

}  // namespace quarry
