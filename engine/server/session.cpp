#include "engine/server/session.h"

#include "engine/jobs/tile_scan.h"

namespace quarry::engine {

using protocol::Kind;

Session::Wait Session::serve() noexcept {
    try {
        return handle_messages();
    } catch (const protocol::Disconnected&) {
        return Wait::closed;
    } catch (const DeviceLost& error) {
        stop(error.what(), 1);
    } catch (const Error& error) {
        fail(error);
    } catch (const std::bad_alloc&) {
        fail({sqlstate::out_of_memory,
              {"quarry's engine is out of memory", "The operating system refused it more.",
               "Free some of the machine's memory, or lower quarry.host_memory."}});
    } catch (const std::exception& error) {
        fail({sqlstate::internal_error, {concat("quarry's engine failed: ", error.what())}});
    }
    return Wait::closed;
}

// Little can be queued before a job's result, so the socket's buffer has room for this.
void Session::fail(const Error& error) noexcept {
    try {
        channel_.send(Kind::error).put_error(error);
        channel_.flush();
    } catch (const std::exception&) {
        return;  // The backend sees the connection close.
    }
}

Session::Wait Session::handle_messages() {
    while (channel_.flush()) {
        // Only now has the result left the engine's memory.
        if (finished_) end_job();
        std::optional<protocol::Message> message = channel_.receive();
        if (!message) return Wait::readable;
        engine_.note_work();
        if (job_) job_->wake();
        handle(std::move(*message));
        if (job_) job_->rest();
    }
    return Wait::writable;
}

void Session::handle(protocol::Message&& message) {
    if (!greeted_ && message.kind() != Kind::hello) throw protocol::violation("no greeting");
    switch (message.kind()) {
        case Kind::hello:
            engine_.hello(message);
            greeted_ = true;
            channel_.send(Kind::result);
            return;
        case Kind::settings:
            return engine_.configure(message.get<protocol::Settings>());
        case Kind::open:
            end_job();
            job_ = std::make_unique<RunningJob>(engine_, channel_, std::move(message));
            return;
        case Kind::share:
            job().share(message.get<protocol::JobId>());
            channel_.send(Kind::result);
            return;
        case Kind::attach:
            end_job();
            job_ = std::make_unique<RunningJob>(engine_, channel_, message.get<protocol::JobId>());
            return;
        case Kind::ring:
            ring_ = std::make_unique<Ring>(channel_.take_attached());
            return;
        case Kind::tile:
            return accept_tile(message);
        case Kind::changes:
            job().stats().bytes_copied += message.bytes().size();
            return apply_changes(engine_.cache(), message);
        case Kind::fill:
            return fill_tile(message.get<protocol::FillRequest>());
        case Kind::scan:
            return open_scan(message.get<protocol::ScanRequest>());
        case Kind::scan_all:
            return scan_resident(message.get_array<protocol::ScanRequest>());
        case Kind::manifest:
            scan().set_manifest(message);
            return advance_scan();
        case Kind::model:
            scan().set_model(message);
            return advance_scan();
        case Kind::resume:
            return advance_scan();
        case Kind::load:
            if (!scan_ && job().is_worker()) scan_ = IndexScan::join(job());
            return scan().ask_for_absent(channel_);
        case Kind::keep:
        case Kind::mask:
        case Kind::prepare:
        case Kind::passes:
        case Kind::spooled:
            return handle_iterative(std::move(message));
        case Kind::finish:
            return finish();
        case Kind::devices:
            return engine_.describe_devices(channel_.send(Kind::result));
        case Kind::cache: {
            const std::vector<protocol::CacheRow> rows = engine_.cache().list();
            channel_.send(Kind::result).put_array(std::span(rows));
            return;
        }
        case Kind::evict:
            engine_.cache().evict(message.get<protocol::IndexKey>());
            channel_.send(Kind::result);
            return;
        default:
            throw protocol::violation("an unknown message");
    }
}

void Session::open_scan(const protocol::ScanRequest& request) {
    if (request.index == 0 && (!transient_ || transient_->key != request.key))
        transient_.emplace(engine_.cache(), request.key);
    scan_ = IndexScan::open(job(), request);
    advance_scan();
}

void Session::accept_tile(protocol::Message& message) {
    const auto header = message.get<protocol::TileHeader>();
    const bool is_inline = header.ring_slot == protocol::kInline;
    const SegmentData data = SegmentData::read(
        header.update, message, is_inline ? std::span<std::byte>() : ring().slot(header.ring_slot));
    job().stats().bytes_copied += data.tile.shape().trimmed().bytes();
    if (header.answers) {
        scan().accept(data);
    } else if (scan_) {
        job().pass_fetched(data.tile);
    } else {
        job().pass_unindexed(data.tile);
    }
    if (!is_inline) channel_.send(Kind::tile_done);
}

void Session::fill_tile(const protocol::FillRequest& request) {
    const Gpu* gpu = job().job().reads_piped_rows() ? job().some_gpu() : nullptr;
    job().fill(request, ring().slot_for_upload(request.ring_slot, gpu));
    channel_.send(Kind::tile_done);
}

// Each answer is begun only when its work is done, which may send frames of progress.
void Session::handle_iterative(protocol::Message&& message) {
    if (!kept_) kept_ = std::make_unique<WorkingSet>(job());
    const Kind kind = message.kind();
    if (kind == Kind::passes) {
        if (kept_->advance()) return kept_->put_partial_result(channel_.send(Kind::scanned));
        channel_.send(Kind::need_spool);
    } else if (kind == Kind::prepare) {
        kept_->prepare(std::move(message));
        channel_.send(Kind::scanned);
    } else if (kind == Kind::mask) {
        const auto request = message.get<protocol::MaskRequest>();
        auto slots = message.get<protocol::SlotMarks>();
        kept_->accept_cached(request, slots);
        channel_.send(Kind::masked).put(slots);
    } else {
        const auto header = message.get<protocol::OpaqueHeader>();
        if (header.bytes > kMaxCopyBytes) throw protocol::violation("a tile is too large");
        const std::span<std::byte> slot =
            ring().slot_for_upload(header.ring_slot, job().some_gpu());
        if (kind == Kind::keep) {
            const protocol::TileFate fate = kept_->accept(header, slot);
            channel_.send(Kind::tile_done).put(fate);
        } else {
            kept_->pass_spooled({slot.first(header.bytes), header.rows});
            channel_.send(Kind::tile_done);
        }
    }
}

void Session::scan_resident(std::span<const protocol::ScanRequest> requests) {
    const std::vector<std::uint32_t> left = pass_resident_indexes(job(), requests);
    channel_.send(Kind::scanned).put_array<std::uint32_t>(left);
    if (left.empty() && !requests.empty() && requests.back().last) finish();
}

void Session::advance_scan() {
    if (!scan().advance(channel_)) return;
    const bool last = scan_->request().last;
    scan_ = nullptr;
    if (last) finish();
}

void Session::finish() {
    job().put_result();
    finished_ = true;
}

void Session::end_job() {
    scan_ = nullptr;
    kept_ = nullptr;
    job_ = nullptr;
    ring_ = nullptr;
    finished_ = false;
}

RunningJob& Session::job() const {
    if (!job_) throw protocol::violation("no job is open");
    return *job_;
}

Ring& Session::ring() const {
    if (!ring_) throw protocol::violation("a tile came before the ring");
    return *ring_;
}

IndexScan& Session::scan() const {
    if (!scan_) throw protocol::violation("no scan is under way");
    return *scan_;
}

}  // namespace quarry::engine
