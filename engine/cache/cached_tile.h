// What the cache holds of an index. Tiles never change: a change makes a new one, which shares the
// parts that stay. So a job reads without a lock, and holding a pointer is its pin.
#pragma once

#include <any>
#include <memory>
#include <vector>

#include "engine/runtime/buffers.h"
#include "kernels/core/columns.h"
#include "kernels/core/layout.h"

namespace quarry::engine {

// A tile in some layout, in one place.
struct EncodedTile {
    std::shared_ptr<const Layout> layout;
    std::any metadata;
    EncodedRef ref;
    Gpu* gpu = nullptr;  // where it lies; null for the host
    std::shared_ptr<HostBuffer> host = nullptr;
    std::shared_ptr<DeviceBuffer> device = nullptr;
};

struct CachedTile {
    TileView view;
    std::shared_ptr<HostBuffer> head;
    std::shared_ptr<HostBuffer> values;  // null when the tile is codes-only
    std::vector<EncodedTile> copies = {};
    std::shared_ptr<ColumnCache> columns = nullptr;

    // A copy of ragged rows bounds their distances from one side only, which cannot tell a job the
    // few rows to fetch. So such a tile is cached whole or not at all.
    bool may_be_codes_only() const { return !view.shape().ragged(); }

    // The copy that suits the processor best, if there is one that it can read.
    const EncodedTile* find(const Layout* layout, bool for_gpu) const {
        const EncodedTile* found = nullptr;
        for (const EncodedTile& copy : copies) {
            if (copy.layout.get() != layout) continue;
            if (copy.ref.on_device == for_gpu) return &copy;
            if (for_gpu) found = &copy;
        }
        return found;
    }
};

using TilePtr = std::shared_ptr<const CachedTile>;

// Rows inserted since the base was built form a small tile of their own, so that an insert does not
// cost a copy of 8 MB. Either tile may be null.
struct Segment {
    std::uint64_t version = 0;  // 0 when the segment is not cached
    TilePtr base = nullptr;
    TilePtr recent = nullptr;

    template <typename Self, typename Visit>
    static void for_tiles(Self& segment, const Visit& visit) {
        if (segment.base) visit(segment.base);
        if (segment.recent) visit(segment.recent);
    }
};

}  // namespace quarry::engine
