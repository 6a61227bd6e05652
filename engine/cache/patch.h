// Makes cached tiles of the rows that a backend has sent, and patches them as the index changes.
#pragma once

#include "engine/cache/cache.h"

namespace quarry::engine {

// A SegmentUpdate, with what comes with it.
struct SegmentData {
    protocol::SegmentUpdate header;
    TileView tile;
    std::span<const protocol::RowNote> notes = {};
    std::span<const std::uint64_t> occupied = {};

    // Reads what follows the header of a tile's message. `ring_slot` is empty for an inline tile.
    static SegmentData read(const protocol::SegmentUpdate& header, protocol::Message& message,
                            std::span<const std::byte> ring_slot);
};

// A tile with the head of `rows`, and no other part yet. Null if the cache has no room.
std::shared_ptr<CachedTile> cache_head(Cache& cache, const Claim& claim, const TileView& rows);

// Each gives a tile that part of `rows`, if the cache has room for it.
void cache_values(Cache& cache, Claim claim, CachedTile& tile, const TileView& rows,
                  Executor& executor);
void cache_codes(Cache& cache, const Claim& claim, CachedTile& tile, const TileView& rows,
                 Executor& executor);

// Makes a tile of a whole segment its base, unless the cache has since got what that would lose.
void install(Cache& cache, CacheEntry& entry, const protocol::SegmentUpdate& whole, TilePtr base);

// Brings the entry's inverted lists, if it has any, up to a patch or a whole segment.
void update_lists(Cache& cache, CacheEntry& entry, const SegmentData& data, Executor& executor);

// For the tiles and the lists. A segment is left as it is if it is older than the patch's `since`,
// and dropped if the cache has no room.
void apply_patch(Cache& cache, CacheEntry& entry, const SegmentData& patch);

// Handles a message of `changes`.
void apply_changes(Cache& cache, protocol::Message& message);

// Copies with several threads: most of the time goes to the first touch of each page.
void copy_bytes(std::span<const std::byte> from, std::span<std::byte> to, Executor& executor);

}  // namespace quarry::engine
