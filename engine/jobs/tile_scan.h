// Passes every tile of an index through a job: cached ones at once, and the others as its backend
// sends them. A segment that is evicted before its turn is asked for again, and then passed
// straight from the ring, so every scan ends whatever other sessions do.
#pragma once

#include "engine/jobs/cache_filler.h"
#include "engine/jobs/index_scan.h"

namespace quarry::engine {

class TileScan final : public IndexScan {
public:
    TileScan(RunningJob& job, std::shared_ptr<ScanProgress> shared)
        : IndexScan(job, std::move(shared)), filler_(job, *entry_, placement_) {}

private:
    bool begin() override;
    bool pass() override;
    void take_whole(const SegmentData& data, bool may_wait) override;
    bool lacks(std::size_t segment) const override {
        return !progress_[segment].done && !usable(segment);
    }
    TileParts needed_parts() const override;
    std::size_t max_recent_bytes() const override;

    bool usable(std::size_t index) const;
    bool pass_resident();
    void prepare_cached();
    void prepare(std::uint32_t index);
    void pass_cached();
    void pass_now(const HeldTile& held, const EncodedTile& copy);
    PlacedTileRef enter(std::size_t index, TileView tile, const EncodedTile& copy);

    Placement placement_;
    CacheFiller filler_;
};

// Takes a job through those of several indexes that are wholly in place, in one pass for each
// quantizer. Returns the numbers of the others.
std::vector<std::uint32_t> pass_resident_indexes(RunningJob& job,
                                                 std::span<const protocol::ScanRequest> requests);

}  // namespace quarry::engine
