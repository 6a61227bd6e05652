// Makes cached tiles from rows that a backend has sent.
#pragma once

#include <optional>
#include <span>

#include "engine/cache/cache.h"

namespace quarry::engine {

// Both return nothing when the cache has no room.

// A tile with the head of `rows`, and no values or copies yet.
std::shared_ptr<CachedTile> cache_head(Cache& cache, const Claim& claim, const TileView& rows);

struct SegmentChange {
    std::uint64_t version;
    TileView written;                        // rows in slots that were filled
    std::span<const std::uint32_t> emptied;  // slots that hold no row any more
};

// The segment after a change. Returns nothing, too, if that needs the values of a codes-only base.
std::optional<Segment> apply_change(Cache& cache, const Claim& claim, const Segment& segment,
                                    const SegmentChange& change);

// Gives a codes-only tile the values of `rows`, if the cache has room for them.
void cache_values(Cache& cache, Claim claim, CachedTile& tile, const TileView& rows,
                  Executor& executor);

// Copies with several threads: most of the time goes to the first touch of each page.
void copy_bytes(std::span<const std::byte> from, std::span<std::byte> to, Executor& executor);

}  // namespace quarry::engine
