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

void EngineJob::submit(const TileShape& shape) {
    connection_.send(Kind::tile)
        .put(protocol::TileHeader{take_slot(), false, {.shape = shape}})
        .put_array<protocol::RowNote>({})
        .put_array<std::uint64_t>({});
    connection_.flush();
}

// For the tiles of an index. A small one travels in its message, and any other in the ring.
class EngineJob::Outbox final : public pg::TileSink {
public:
    explicit Outbox(EngineJob& job) : job_(job) {}

    std::span<std::byte> buffer(std::size_t bytes) override {
        is_inline_ = bytes <= protocol::kMaxInlineBytes;
        if (!is_inline_) return job_.buffer(bytes);
        small_.resize(std::max(bytes, sizeof(std::uint64_t)));
        return small_;
    }

    // Appends what follows the header of the tile that has just been built.
    void put(protocol::Writer& out, const index::Reader::Update& update) const {
        out.put_array<protocol::RowNote>(update.notes).put_array<std::uint64_t>(update.occupied);
        if (is_inline_)
            out.put_array<std::byte>(std::span(small_).first(update.header.shape.bytes()));
    }

    void send(const index::Reader::Update& update, bool answers) {
        const protocol::TileHeader header{is_inline_ ? protocol::kInline : job_.take_slot(),
                                          answers, update.header};
        put(job_.connection_.send(Kind::tile).put(header), update);
        if (!is_inline_ || update.header.shape.bytes() > protocol::kMaxInlineBytes / 2)
            job_.connection_.flush();
    }
    void submit(const TileShape& shape) override { send({{.shape = shape}}, false); }

private:
    EngineJob& job_;
    BigVector<std::byte> small_;
    bool is_inline_ = false;
};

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
    Outbox outbox(*this);
    for (const protocol::SegmentRequest& request : requests) {
        index::Reader::Update update = index.read_segment(request, outbox);
        if (update.header.since == 0 && index.meta().method == approximate::Method::exact)
            update.notes.clear();
        outbox.send(update, true);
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
    Outbox outbox(*this);
    pg::TilePacker packer(outbox, index.meta().dimensions, requests.size());
    while (!requests.empty()) {
        const auto own = std::ranges::equal_range(requests, requests.front().segment, {},
                                                  &protocol::RowRequest::segment);
        const bool is_whole = index.read_rows(own, [&](Row row) {
            row.id += options.id_base;
            packer.add(row);
        });
        if (!is_whole) throw RowVanished();
        requests = requests.subspan(own.size());
    }
    packer.flush();
}

// Those since this session's last search spare a round trip, if they are few. With more, other
// sessions have probably sent most of them, and the engine asks for the rest.
void EngineJob::offer_changes(const index::Reader& index, std::uint64_t most) {
    const std::uint64_t version = index.meta().version;
    const std::uint64_t seen = std::exchange(index::memo_of(index.relation()).version, version);
    if (version - seen <= most) send_changes(index, seen);
}

// Returns whether the first page tells them all.
bool EngineJob::send_changes(const index::Reader& index, std::uint64_t since) {
    const std::uint64_t version = index.meta().version;
    if (since == 0 || since >= version) return false;
    std::vector<index::LogRecord> records = index.changes_since(since);
    if (records.size() < version - since) return false;
    std::erase_if(records, [](const index::LogRecord& record) {
        return record.segment == index::kNoSegment;
    });
    std::ranges::stable_sort(records, {}, &index::LogRecord::segment);
    std::vector<protocol::SegmentChange> changes;
    changes.reserve(records.size());
    for (const index::LogRecord& record : records)
        changes.push_back({record.segment, {record.segment_version, record.rows}});

    protocol::Writer& out = connection_.send(Kind::changes)
                                .put(index.key())
                                .put(since)
                                .put(version)
                                .put_array<protocol::SegmentChange>(changes);
    Outbox outbox(*this);
    for (std::span<const index::LogRecord> rest = records; !rest.empty();) {
        const auto own =
            std::ranges::equal_range(rest, rest.front().segment, {}, &index::LogRecord::segment);
        if (const auto patch = index.read_inserts(own, outbox))
            outbox.put(out.put(patch->header), *patch);
        rest = rest.subspan(own.size());
    }
    return true;
}

void EngineJob::send_manifest(const index::Reader& index) {
    const auto quantizer = index::quantizer_of(index.relation(), index.meta());
    const std::vector<protocol::SegmentState> manifest = index.manifest();
    connection_.send(Kind::manifest)
        .put_array(std::span(manifest))
        .put(quantizer ? quantizer->metric() : Metric())
        .put_array<double>(quantizer ? quantizer->numbers() : std::vector<double>());
}

void EngineJob::send_model(const index::Reader& index) {
    const index::StoredModel model = index::model_of(index.relation(), index.meta());
    connection_.send(Kind::model)
        .put(model.name)
        .put(index.meta().seed)
        .put_array<std::byte>(model.bytes);
}

protocol::ScanRequest EngineJob::request_for(const index::Reader& index,
                                             const ScanOptions& options) {
    return {index.key(),
            index.meta().model,
            index.meta().bits,
            RelationGetRelid(index.relation()),
            index.meta().dimensions,
            index.mean_length(),
            index.meta().version,
            options.id_base,
            index::memo_of(index.relation()).family,
            options.rows_in_job,
            options.whole_tiles,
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
            offer_changes(*index.reader, index::kLogRecords);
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
    offer_changes(index, 2);
    connection_.send(Kind::scan).put(request);
    while (true) {
        protocol::Message message = receive_answer();
        switch (message.kind()) {
            case Kind::need_manifest:
                if (send_changes(index, message.get<std::uint64_t>())) break;
                send_manifest(index);
                continue;
            case Kind::need_model:
                send_model(index);
                continue;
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

void EngineJob::scan(const TransientIndex& index, const std::function<void()>& meanwhile) {
    connection_.send(Kind::scan)
        .put(protocol::ScanRequest{.key = index.key,
                                   .model = {},
                                   .dimensions = kRagged,
                                   .mean_length = index.mean_length,
                                   .version = 1,
                                   .whole_tiles = true});
    connection_.flush();
    meanwhile();
    while (true) {
        protocol::Message need = receive_answer();
        if (need.kind() == Kind::scanned) return;
        if (need.kind() == Kind::need_manifest) {
            connection_.send(Kind::manifest)
                .put_array(std::span(index.segments))
                .put(Metric())
                .put_array<double>({});
            continue;
        }
        if (need.kind() != Kind::need_segments)
            throw protocol::violation("an unexpected answer to a scan");
        Outbox outbox(*this);
        for (const protocol::SegmentRequest& request : need.get_array<protocol::SegmentRequest>()) {
            const TileShape shape = index.build(request.segment, outbox);
            outbox.send({{.segment = request.segment, .version = 1, .shape = shape}}, true);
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
