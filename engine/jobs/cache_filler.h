// Brings one index's entry in the cache into the state that a scan wants: each base with a copy in
// the job's layout, and that copy as near the job's processors as there is room.
#pragma once

#include "engine/cache/patch.h"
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

    // Null until a tile has been seen.
    const std::shared_ptr<const Layout>& layout() const { return layout_; }
    // Whether its copies can be made from the codes that the index stores.
    bool takes_codes() const { return takes_codes_; }
    const EncodedTile* copy_of(const CachedTile& tile) const;

    // One refusal proves nothing: the tile that asked is pinned, with its copies in other layouts.
    bool gpus_full() const { return gpu_refusals_ >= 2; }

    // Whether this job brought any of a segment to the processor.
    bool moved(std::size_t segment) const { return moved_[segment]; }

    // A copy in the job's own buffer, which the next call overwrites.
    EncodedTile encode(TileView tile);

    struct Stored {
        EncodedTile copy;
        TilePtr tile;  // null if the cache had no room, and the copy is then the job's own
    };
    Stored store_whole(const SegmentData& data);

    // Gives a cached tile a copy, or moves the one it has onto a GPU. Returns whether it has one.
    bool prepare(std::size_t segment, TilePtr& tile);

private:
    Claim claim() const { return {&entry_, layout_.get()}; }
    void take_up(const std::shared_ptr<const Layout>& layout);
    void ensure_layout(const TileView& sample);
    std::optional<EncodedTile> keep(std::size_t segment, const EncodedTile& copy);

    RunningJob& job_;
    Cache& cache_;
    CacheEntry& entry_;
    const Placement& placement_;
    LayoutId layout_id_;
    std::uint64_t rows_ = 0;
    std::shared_ptr<const Layout> layout_;
    bool takes_codes_ = false;
    std::vector<bool> moved_;
    unsigned gpu_refusals_ = 0;
};

}  // namespace quarry::engine
