// Takes a job through one index: cached segments at once, and the others as its backend sends them.
//
// Each call does all that it can and returns; between calls a scan pins nothing. A segment that is
// evicted before its turn is asked for again, and then passed straight from the ring, so every scan
// ends whatever other sessions do. For a ListJob it goes through one choice of lists after another.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "engine/jobs/cache_filler.h"
#include "engine/jobs/list_job.h"

namespace quarry::engine {

// What a scan shares with the sessions of its workers. They only load segments, each its own, and
// the scan does not go on until they have finished.
struct ScanProgress {
    struct Segment {
        bool done = false;
        std::uint8_t asked = 0;  // under the cache's lock
    };

    protocol::ScanRequest request;
    EntryPtr entry;
    std::shared_ptr<const Manifest> manifest = nullptr;
    std::vector<Segment> segments = {};
    std::vector<std::uint32_t> chosen = {};
};

class IndexScan {
public:
    IndexScan(RunningJob& job, const protocol::ScanRequest& request);
    // For a worker: joins the scan that its leader has under way.
    explicit IndexScan(RunningJob& job);

    const protocol::ScanRequest& request() const { return request_; }

    void set_manifest(std::span<const protocol::SegmentState> segments);
    void accept(const protocol::SegmentRequest& answered, const TileView& tile,
                std::span<const std::uint32_t> emptied);

    // Passes what is cached, then tells the backend what is needed. Returns whether it is done.
    bool advance(protocol::Channel& channel);

    // Asks for a few of the segments that are neither cached nor on their way, if there are any.
    void ask_for_absent(protocol::Channel& channel);

private:
    IndexScan(RunningJob& job, std::shared_ptr<ScanProgress> shared);

    // Rows of a codes-only tile that the job needs with their values.
    struct Wanted {
        std::uint32_t segment;
        std::uint64_t version;
        std::vector<bool> slots;
    };

    void start(std::shared_ptr<const Manifest> manifest);
    void choose_all();
    bool choose_lists();
    bool ask(protocol::Channel& channel);
    bool usable(std::size_t index) const;
    bool absent(std::size_t index) const;
    std::uint64_t absent_bytes() const;

    void prepare_cached();
    void prepare(std::size_t index);
    void pass_cached();
    void pass_resident();
    void pass_now(std::size_t index, const TileView& tile, const EncodedTile& copy);
    PlacedTileRef enter(std::size_t index, TileView tile, const EncodedTile& copy);
    enum class Which : std::uint8_t { unpassed, absent };
    std::vector<protocol::SegmentRequest> next_segments(Which which, std::size_t most);
    std::vector<protocol::RowRequest> next_rows();

    RunningJob& job_;
    ListJob* list_job_;  // the same, if it is one
    Cache& cache_;
    std::shared_ptr<ScanProgress> shared_;
    const protocol::ScanRequest& request_ = shared_->request;
    const EntryPtr& entry_ = shared_->entry;
    std::shared_ptr<const Manifest>& manifest_ = shared_->manifest;
    std::vector<ScanProgress::Segment>& progress_ = shared_->segments;
    std::vector<std::uint32_t>& chosen_ = shared_->chosen;
    Placement placement_;
    CacheFiller filler_;
    std::shared_ptr<const ResidentScan> resident_;
    std::deque<Wanted> wanted_;
};

// Takes a job through those of several indexes that are wholly in place, in one pass for each
// quantizer. Returns the numbers of the others.
std::vector<std::uint32_t> pass_resident_indexes(RunningJob& job,
                                                 std::span<const protocol::ScanRequest> requests);

}  // namespace quarry::engine
