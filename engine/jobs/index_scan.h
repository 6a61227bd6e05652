// Takes a job through one index, and asks its backend for what the cache lacks. Each call does all
// that it can and returns; between calls a scan pins nothing.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/cache/patch.h"
#include "engine/jobs/running_job.h"

namespace quarry::engine {

// What a scan shares with the sessions of its workers. They only load segments, each its own, and
// the scan does not go on until they have finished. The counts are under the cache's lock.
struct ScanProgress {
    struct Segment {
        bool done = false;
        bool reloading = false;
        std::uint8_t asked = 0;
    };

    // Rows of a segment that the leader is to fetch.
    struct Wanted {
        std::uint64_t version = 0;
        protocol::SlotMarks slots{};
    };

    protocol::ScanRequest request;
    EntryPtr entry;
    std::shared_ptr<const Manifest> manifest = nullptr;
    std::vector<Segment> segments = {};
    std::uint64_t value_credit = 0;  // see reloads.h
    std::map<std::uint32_t, Wanted> wanted = {};
    std::mutex wanted_mutex = {};
};

class IndexScan {
public:
    static std::unique_ptr<IndexScan> open(RunningJob& job, const protocol::ScanRequest& request);
    // For a worker: joins the scan that its leader has under way.
    static std::unique_ptr<IndexScan> join(RunningJob& job);

    IndexScan(const IndexScan&) = delete;
    IndexScan& operator=(const IndexScan&) = delete;
    virtual ~IndexScan() = default;

    const protocol::ScanRequest& request() const { return request_; }

    // The backend's answers.
    void set_manifest(protocol::Message& message);
    virtual void set_model(protocol::Message& /*message*/) {
        throw protocol::violation("a model came unasked");
    }
    void accept(const SegmentData& data);

    // Passes what is cached, then tells the backend what is needed. Returns whether it is done.
    bool advance(protocol::Channel& channel);

    // Asks for a few of the segments that are neither cached nor on their way, if there are any.
    void ask_for_absent(protocol::Channel& channel);

protected:
    IndexScan(RunningJob& job, std::shared_ptr<ScanProgress> shared)
        : job_(job), shared_(std::move(shared)) {}

    // Once the manifest is known. Returns whether the job reads this index at all.
    virtual bool begin() = 0;
    virtual bool needs_model() { return false; }
    // Takes the job as far as the cache allows. Returns whether that is to the end.
    virtual bool pass() = 0;
    // `may_wait` if the segment can be asked for again, should the cache not keep it.
    virtual void take_whole(const SegmentData& data, bool may_wait) = 0;

    // These three are for use under the cache's lock.
    virtual bool lacks(std::size_t segment) const = 0;
    // The version that a patch would have to start from; 0 if none will do.
    virtual std::uint64_t cached_version(std::size_t segment) const {
        return entry_->segments[segment].version;
    }
    // What a whole segment must come with.
    virtual TileParts needed_parts() const = 0;

    // See reloads.h.
    virtual std::size_t max_recent_bytes() const = 0;

    // Notes rows of codes-only tiles to fetch. The marks number `tiles`.
    void want(const RowMarks& marks, std::span<const HeldTile> tiles);

    RunningJob& job_;
    Cache& cache_ = job_.cache();
    std::shared_ptr<ScanProgress> shared_;
    const protocol::ScanRequest& request_ = shared_->request;
    const EntryPtr& entry_ = shared_->entry;
    std::shared_ptr<const Manifest>& manifest_ = shared_->manifest;
    std::vector<ScanProgress::Segment>& progress_ = shared_->segments;

private:
    static std::unique_ptr<IndexScan> make(RunningJob& job, std::shared_ptr<ScanProgress> shared);
    void start(std::shared_ptr<const Manifest> manifest);
    bool ask_for_reloads(protocol::Channel& channel);
    bool ask_for_rows(protocol::Channel& channel);
    bool ask_for_segments(protocol::Channel& channel);
    bool absent(std::size_t segment) const;
    TileParts parts_for(std::size_t segment, bool values);
    enum class Which : std::uint8_t { lacking, absent };
    std::vector<protocol::SegmentRequest> next_segments(Which which, std::size_t most);

    bool is_over_ = false;
    bool has_asked_for_changes_ = false;
    bool has_reloaded_ = false;
};

}  // namespace quarry::engine
