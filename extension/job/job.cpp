#include "extension/job/job.h"

#include "extension/client/settings.h"
#include "extension/pg/relation.h"
#include "extension/storage/catalog.h"

namespace quarry::client {

using protocol::Kind;

EngineJob::EngineJob(const char* name, const Put& put_arguments, Activity& activity)
    : activity_(&activity) {
    put_arguments(connection_.send(Kind::open).put(session_options()).put_text(name));
}

EngineJob::EngineJob(Worker& worker) : worker_(&worker) {
    connection_.send(Kind::attach).put(worker.job());
}

void EngineJob::detach() {
    protocol::JobStats stats;
    finish(stats);
    worker_->report([&](protocol::Writer& out) { out.put(stats); }, Kind::finish);
}

protocol::JobId EngineJob::share() {
    const protocol::JobId id = index::random_id();
    connection_.send(Kind::share).put(id);
    receive_answer();
    return id;
}

void EngineJob::take_report(protocol::Message& report) {
    workers_stats_ += report.get<protocol::JobStats>();
}

protocol::Message EngineJob::receive() {
    protocol::Message message = connection_.receive();
    if (message.kind() == Kind::tile_done) {
        on_tile_done(message);
        ++tiles_done_;
    }
    if (message.kind() == Kind::progress && activity_ != nullptr) {
        const auto done = message.get<std::uint64_t>();
        activity_->advance(done - std::exchange(work_done_, done));
    }
    return message;
}

protocol::Message EngineJob::receive_answer() {
    while (true) {
        protocol::Message message = receive();
        if (message.kind() != Kind::tile_done && message.kind() != Kind::progress) return message;
    }
}

std::span<std::byte> EngineJob::buffer(std::size_t bytes) {
    if (!ring_) {
        ring_ = std::make_unique<Ring>();
        connection_.attach(ring_->share());
        connection_.send(Kind::ring);
    }
    while (tiles_sent_ - tiles_done_ == protocol::kRingSlots) receive();
    return ring_->reserve(tiles_sent_, bytes);
}

std::uint32_t EngineJob::take_slot() {
    return static_cast<std::uint32_t>(tiles_sent_++ % protocol::kRingSlots);
}

void EngineJob::send_tile(protocol::TileHeader header, std::span<const std::uint32_t> emptied) {
    header.ring_slot = take_slot();
    connection_.send(Kind::tile).put(header).put_array(emptied);
    connection_.flush();
}

void EngineJob::submit(const TileShape& shape) { send_tile({0, shape, false, {}}, {}); }

void EngineJob::order_tile(std::uint64_t first_row, std::uint32_t rows) {
    if (!std::exchange(filling_, true)) tiles_taken_ = tiles_sent_;
    connection_.send(Kind::fill).put(protocol::FillRequest{take_slot(), rows, first_row});
    connection_.flush();
}

std::span<const std::byte> EngineJob::take_tile() {
    while (tiles_done_ == tiles_taken_) receive();
    return ring_slot(tiles_taken_++);
}

void EngineJob::send_segments(index::Reader& index,
                              std::span<const protocol::SegmentRequest> requests) {
    for (const protocol::SegmentRequest& request : requests) {
        const index::Reader::Changes changes = index.read_segment(request, *this);
        send_tile({0, changes.written, true, request}, changes.emptied);
    }
}

void EngineJob::load(index::Reader& index, const std::function<void()>& meanwhile) {
    while (worker_ == nullptr || !worker_->stopped()) {
        connection_.send(Kind::load);
        protocol::Message need = receive_answer();
        const auto requests = need.get_array<protocol::SegmentRequest>();
        if (requests.empty()) return;
        send_segments(index, requests);
        meanwhile();
    }
}

// Workers help if the cache lacks much more than the engine has asked for.
void EngineJob::answer_need(index::Reader& index, protocol::Message& need) {
    const Activity::Phase phase(*activity_, "loading");
    const auto requests = need.get_array<protocol::SegmentRequest>();
    const auto absent_bytes = need.get<std::uint64_t>();
    const unsigned count =
        absent_bytes == 0
            ? 0
            : Workers::wanted(absent_bytes, RelationUsesLocalBuffers(index.relation()));
    if (count == 0) return send_segments(index, requests);

    Workers workers("load", count, 0);
    const auto put = [&](protocol::Writer& out) {
        out.put(index.relation()->rd_index->indrelid)
            .put(RelationGetRelid(index.relation()))
            .put(index.meta());
    };
    workers.launch(this, put, nullptr);
    send_segments(index, requests);
    load(index, [&] { workers.poll(); });
    workers.finish();
}

QUARRY_WORKER(load) {
    const pg::OpenRelation table(worker.arguments().get<Oid>());
    const pg::OpenRelation index(worker.arguments().get<Oid>());
    index::Reader reader(index.get(), worker.arguments().get<index::Meta>());
    EngineJob job(worker);
    job.load(reader, [] {});
    job.detach();
}

void EngineJob::send_rows(index::Reader& index, std::span<const protocol::RowRequest> requests,
                          const ScanOptions& options) {
    pg::TilePacker packer(*this, index.meta().dimensions, requests.size());
    std::optional<std::uint32_t> segment;
    for (const protocol::RowRequest& request : requests) {
        if (options.by_list && std::exchange(segment, request.segment) != request.segment) {
            packer.begin_list(index.segment(request.segment).list);
        }
        std::optional<Row> row = index.read_row(request);
        if (!row) throw RowVanished();
        row->id += options.id_base;
        packer.add(*row);
    }
    packer.flush();
}

protocol::ScanRequest EngineJob::request_for(const index::Reader& index,
                                             const ScanOptions& options) {
    return {index.key(),
            RelationGetRelid(index.relation()),
            index.meta().dimensions,
            index.mean_length(),
            index.meta().version,
            options.id_base,
            index::memo_of(index.relation()).family,
            options.rows_in_job,
            options.whole_tiles,
            options.centroids,
            options.last};
}

void EngineJob::scan(std::span<const IndexSource> indexes, ScanOptions options) {
    const bool last = options.last;
    std::vector<std::uint32_t> left(indexes.size());
    if (indexes.size() > 1) {
        for (const IndexSource& index : indexes) options.rows_in_job += index.reader->meta().rows;
        std::vector<protocol::ScanRequest> requests;
        for (const IndexSource& index : indexes) {
            options.id_base = index.id_base;
            requests.push_back(request_for(*index.reader, options));
        }
        connection_.send(Kind::scan_all).put_array<protocol::ScanRequest>(requests);
        left = receive_answer().get_vector<std::uint32_t>();
        finishing_ = last;
    }
    for (const std::uint32_t& i : left) {
        options.id_base = indexes[i].id_base;
        options.last = last && &i == &left.back();
        scan(*indexes[i].reader, options);
    }
}

void EngineJob::scan(index::Reader& index, const ScanOptions& options) {
    finishing_ = options.last;
    const protocol::ScanRequest request = request_for(index, options);
    connection_.send(Kind::scan).put(request);
    while (true) {
        protocol::Message message = receive_answer();
        switch (message.kind()) {
            case Kind::need_manifest: {
                const std::vector<protocol::SegmentState> manifest = index.manifest();
                connection_.send(Kind::manifest).put_array(std::span(manifest));
                continue;
            }
            case Kind::need_segments:
                answer_need(index, message);
                break;
            case Kind::need_rows:
                send_rows(index, message.get_array<protocol::RowRequest>(), options);
                break;
            case Kind::scanned:
                return;
            default:
                throw protocol::violation("an unexpected answer to a scan");
        }
        connection_.send(Kind::resume);
    }
}

protocol::Message EngineJob::finish(protocol::JobStats& stats) {
    if (!finishing_) connection_.send(Kind::finish);
    protocol::Message result = receive_answer();
    if (result.kind() != Kind::result) throw protocol::violation("a job ended without a result");
    connection_.done();
    stats = result.get<protocol::JobStats>();
    stats += workers_stats_;
    return result;
}

}  // namespace quarry::client
