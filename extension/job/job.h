// A job in the engine, and the backend's part in it: supplying the rows that the engine lacks.
#pragma once

#include <functional>

#include "extension/client/activity.h"
#include "extension/client/connection.h"
#include "extension/job/ring.h"
#include "extension/job/workers.h"
#include "extension/storage/reader.h"
#include "extension/storage/tile_sink.h"

namespace quarry::client {

// VACUUM took a row that the job had counted on. Start again, with ScanRequest::whole_tiles.
class RowVanished : public Error {
public:
    RowVanished() : Error(sqlstate::internal_error, {"an index changed under a search"}) {}
};

// Runs a job that scans indexes, and again if the engine stops or a row vanishes under it.
// `attempt` takes ScanOptions::whole_tiles.
template <typename Attempt>
auto scanning(const Attempt& attempt) {
    try {
        return retrying([&] { return attempt(false); });
    } catch (const RowVanished&) {
        return retrying([&] { return attempt(true); });
    }
}

// Rows of tensors that several jobs of one statement search, and that the cache keeps meanwhile as
// it would an index. They never change.
struct TransientIndex {
    protocol::IndexKey key;
    std::uint32_t mean_length;
    std::vector<protocol::SegmentState> segments;
    // Builds a segment's tile in the sink's buffer.
    std::function<TileShape(std::size_t segment, pg::TileSink&)> build;
};

class EngineJob : public pg::TileSink {
public:
    EngineJob(const char* name, const Put& put_arguments, Activity& activity);

    // A parallel worker's part in its leader's job. It ends with detach(), and not with finish().
    explicit EngineJob(Worker& worker);
    void detach();

    // For Workers.
    protocol::JobId share();
    virtual void take_report(protocol::Message& report);

    struct ScanOptions {
        std::uint64_t id_base = 0;
        bool whole_tiles = false;
        bool last = false;  // promises that finish() comes next, which saves a round trip
        std::uint64_t rows_in_job = 0;
    };
    void scan(index::Reader& index, const ScanOptions& options);

    // Those that are in place share one pass. Each has an id_base of its own.
    struct IndexSource {
        index::Reader* reader;
        std::uint64_t id_base;
    };
    void scan(std::span<const IndexSource> indexes, ScanOptions options);

    // Calls `meanwhile` once the engine has begun.
    void scan(const TransientIndex& index, const std::function<void()>& meanwhile);

    // Sends segments of that scan until the engine has asked some process for each.
    void load(index::Reader& index, const std::function<void()>& meanwhile);

    // Rows that come from no index.
    std::span<std::byte> buffer(std::size_t bytes) override;
    void submit(const TileShape& shape) override;

    // Rows that the job makes, in what buffer() has just returned. Up to kRingSlots tiles may be on
    // order, the one being read among them; they come in the order of their orders.
    void order_tile(std::uint64_t first_row, std::uint32_t rows);
    std::span<const std::byte> take_tile();

    // Returns the job's own result.
    protocol::Message finish(protocol::JobStats& stats);

protected:
    Connection& connection() { return connection_; }
    Worker* worker() const { return worker_; }
    std::span<std::byte> ring_slot(std::uint64_t tile) const { return ring_->slot(tile); }

    // Counts what buffer() returned as sent, and returns its number.
    std::uint32_t take_slot();

    // The next message that is neither progress nor the end of a tile.
    protocol::Message receive_answer();
    virtual void on_tile_done(protocol::Message& /*message*/) {}

private:
    static protocol::ScanRequest request_for(const index::Reader& index,
                                             const ScanOptions& options);
    protocol::Message receive();
    class Outbox;

    void offer_changes(const index::Reader& index, std::uint64_t most);
    bool send_changes(const index::Reader& index, std::uint64_t since);
    void send_manifest(const index::Reader& index);
    void send_model(const index::Reader& index);
    void send_segments(index::Reader& index, std::span<const protocol::SegmentRequest> requests);
    void answer_need(index::Reader& index, protocol::Message& need);
    void send_rows(index::Reader& index, std::span<const protocol::RowRequest> requests,
                   const ScanOptions& options);

    Connection connection_;
    Activity* activity_ = nullptr;  // null in a worker
    Worker* worker_ = nullptr;
    protocol::JobStats workers_stats_;
    std::unique_ptr<Ring> ring_;
    std::uint64_t tiles_sent_ = 0;
    std::uint64_t tiles_done_ = 0;
    std::uint64_t tiles_taken_ = 0;
    std::uint64_t work_done_ = 0;
    bool filling_ = false;
    bool finishing_ = false;
};

}  // namespace quarry::client
