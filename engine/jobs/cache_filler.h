// Brings one index's entry in the cache into the state that a scan wants: its segments up to date,
// each tile with a copy in the job's layout, and that copy as near the job's processors as there is
// room.
#pragma once

#include "engine/cache/rebuild.h"
#include "engine/jobs/running_job.h"

namespace quarry::engine {

class CacheFiller {
public:
    // The entry and the placement must outlive this.
    CacheFiller(RunningJob& job, CacheEntry& entry, const Placement& placement)
        : job_(job), cache_(job.cache()), entry_(entry), placement_(placement) {}

    // These are for use under the cache's lock.

    // Takes up the entry's layout of this id, unless the index has outgrown it.
    void adopt_layout(LayoutId id, const Manifest& manifest);
    // Another session may have fitted one meanwhile.
    void refresh_layout();
    // Drops codes-only tiles while there is room to spare, so that they are loaded again with their
    // values.
    void make_way_for_values(std::span<const std::uint32_t> segments);

    // Null until a tile has been seen.
    const std::shared_ptr<const Layout>& layout() const { return layout_; }
    const EncodedTile* copy_of(const CachedTile& tile) const;

    // One refusal proves nothing: the tile that asked is pinned, with its copies in other layouts.
    bool gpus_full() const { return gpu_refusals_ >= 2; }

    // Whether this job brought any of a segment to the processor.
    bool moved(std::size_t segment) const { return moved_[segment]; }

    void store_change(const protocol::SegmentRequest& answered, const TileView& tile,
                      std::span<const std::uint32_t> emptied);

    struct Stored {
        EncodedTile copy;  // in the job's own buffer if the cache had no room
        bool with_values;  // whether the cache holds the float32 rows too
    };
    // Nothing for a tile without rows.
    std::optional<Stored> store_whole(const protocol::SegmentRequest& answered,
                                      const TileView& tile);

    // Gives a cached tile a copy, or moves the one it has onto a GPU. Returns whether it has one.
    bool prepare(std::size_t segment, TilePtr& tile);

private:
    Claim claim() const { return {&entry_, layout_.get()}; }
    void take_up(const std::shared_ptr<const Layout>& layout);
    void ensure_layout(const TileView& sample);
    void install(const protocol::SegmentRequest& answered, TilePtr base);
    std::optional<EncodedTile> keep(std::size_t segment, const EncodedTile& copy);

    RunningJob& job_;
    Cache& cache_;
    CacheEntry& entry_;
    const Placement& placement_;
    LayoutId layout_id_;
    std::uint64_t rows_ = 0;
    std::shared_ptr<const Layout> layout_;
    std::vector<bool> moved_;
    unsigned gpu_refusals_ = 0;
};

}  // namespace quarry::engine
