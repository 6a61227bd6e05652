// Takes a job through an index's inverted lists. They need the head of every tile, so the scan
// first loads all that the cache lacks. If the cache cannot hold that, the job finds nothing.
#pragma once

#include "engine/jobs/index_scan.h"
#include "engine/jobs/list_job.h"
#include "engine/jobs/reloads.h"

namespace quarry::engine {

class ListScan final : public IndexScan {
public:
    ListScan(RunningJob& job, ListJob& list_job, std::shared_ptr<ScanProgress> shared)
        : IndexScan(job, std::move(shared)), list_job_(list_job) {}

    void set_model(protocol::Message& message) override;

private:
    bool begin() override;
    bool needs_model() override;
    bool pass() override;
    void take_whole(const SegmentData& data, bool may_wait) override;
    bool lacks(std::size_t segment) const override {
        return cached_version(segment) < manifest_->segments[segment].version;
    }
    std::uint64_t cached_version(std::size_t segment) const override;
    TileParts needed_parts() const override { return {request_.whole_tiles, true}; }
    std::size_t max_recent_bytes() const override { return kMaxRecentBytes; }

    bool has_model() const {
        return entry_->lists && entry_->lists->model.version >= request_.model.version;
    }
    std::shared_ptr<const Snapshot> take_snapshot();
    std::shared_ptr<CachedDeviceLists> device_copy(CachedLists& lists,
                                                   const approximate::IndexTiles& tiles);
    RowMarks probe(const Snapshot& snapshot, const approximate::IndexTiles& tiles);

    ListJob& list_job_;
    std::vector<Gpu*> gpus_;  // that may search the lists
    bool keeps_codes_ = false;
    unsigned models_ = 0;  // that it has been sent
};

}  // namespace quarry::engine
