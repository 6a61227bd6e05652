// What the cache holds of an index. Tiles never change: a change makes a new one, which shares the
// parts that stay. So a job reads without a lock, and holding a pointer is its pin.
#pragma once

#include <any>
#include <memory>
#include <vector>

#include "engine/protocol/messages.h"
#include "engine/runtime/buffers.h"
#include "kernels/core/columns.h"
#include "kernels/core/duplicates.h"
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
    std::shared_ptr<HostBuffer> codes;   // as the index stores them; null unless lists read them
    std::vector<EncodedTile> copies = {};
    std::shared_ptr<ColumnCache> columns = nullptr;
    std::shared_ptr<const std::vector<std::uint64_t>> removed = nullptr;  // a bit for each row
    std::uint32_t removed_rows = 0;
    std::shared_ptr<const Duplicates> duplicates = nullptr;

    std::uint32_t live_rows() const { return view.rows() - removed_rows; }

    // After a change to any of its parts.
    void update_view() {
        if (!values) duplicates = nullptr;
        const auto data = [](const auto& buffer) {
            return buffer ? buffer->bytes().data() : nullptr;
        };
        view = {view.shape(), data(values), data(head), data(codes)};
        view.set_removed(removed ? removed->data() : nullptr);
        view.set_duplicates(duplicates.get());
    }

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

// A tile with room to spare. Each of its versions shares this memory, and reads only the rows that
// it had. It is for use under CacheEntry::patching.
struct GrowingTile {
    CachedTile parts;
    TileBuilder builder;
    std::vector<protocol::RowNote> notes = {};
};

// The base is the segment as it was last loaded, in the order of its slots. Rows inserted since
// form a small tile of their own, which has its values and no copy. Either tile may be null.
struct Segment {
    std::uint64_t version = 0;  // 0 when the segment is not cached
    TilePtr base = nullptr;
    TilePtr recent = nullptr;
    std::shared_ptr<GrowingTile> recent_rows = nullptr;
    std::uint64_t stable_since = 0;  // all that has changed after this version is in `recent`
    std::uint64_t base_version = 0;  // at which the base was loaded

    template <typename Self, typename Visit>
    static void for_tiles(Self& segment, const Visit& visit) {
        if (segment.base) visit(segment.base);
        if (segment.recent) visit(segment.recent);
    }
};

}  // namespace quarry::engine
