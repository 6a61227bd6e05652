#include "extension/job/iterative_job.h"

namespace quarry::client {

using protocol::Kind;

// A slot is not used again before its answer has been read.
void IterativeJob::on_tile_done(protocol::Message& message) {
    if (message.exhausted()) return;
    const auto [kept, tile] = message.get<protocol::TileFate>();
    if (kept) return;
    const std::span<const std::byte> bytes = ring_slot(tile.ring_slot).first(tile.bytes);
    if (worker() == nullptr) return spool_->add(tile, bytes);
    worker()->report(
        [&, &header = tile](protocol::Writer& out) { out.put(header).lend_array(bytes); },
        Kind::spooled);
}

void IterativeJob::take_report(protocol::Message& report) {
    if (report.kind() != Kind::spooled) return EngineJob::take_report(report);
    const auto tile = report.get<protocol::OpaqueHeader>();
    spool_->add(tile, report.get_array<std::byte>());
}

void IterativeJob::send_opaque(Kind kind, protocol::OpaqueHeader header) {
    header.ring_slot = take_slot();
    connection().send(kind).put(header);
    connection().flush();
}

void IterativeJob::keep(std::size_t bytes, std::uint32_t rows) {
    send_opaque(Kind::keep, {0, rows, bytes, worker() != nullptr ? worker()->number() : 0});
}

protocol::Message IterativeJob::expect(Kind kind) {
    protocol::Message message = receive_answer();
    if (message.kind() != kind) throw protocol::violation("an unexpected answer");
    return message;
}

protocol::SlotMarks IterativeJob::keep_cached(const protocol::MaskRequest& request,
                                              const protocol::SlotMarks& slots) {
    connection().send(Kind::mask).put(request).put(slots);
    return expect(Kind::masked).get<protocol::SlotMarks>();
}

void IterativeJob::replay(const Spool& spool, Kind kind) {
    for (std::uint64_t offset = 0; const protocol::OpaqueHeader& tile : spool.tiles) {
        spool.file.read(offset, tile_buffer().first(tile.bytes));
        send_opaque(kind, tile);
        offset += tile.bytes;
    }
}

// Spooled tiles are offered again, since recoding may have made room for them.
void IterativeJob::prepare(const Put& put_arguments) {
    put_arguments(connection().send(Kind::prepare));
    expect(Kind::scanned);
    const std::unique_ptr<Spool> first = std::exchange(spool_, std::make_unique<Spool>());
    replay(*first, Kind::keep);
}

protocol::Message IterativeJob::run_passes() {
    while (true) {
        connection().send(Kind::passes);
        protocol::Message answer = receive_answer();
        if (answer.kind() == Kind::scanned) return answer;
        if (answer.kind() != Kind::need_spool) throw protocol::violation("an unexpected answer");
        replay(*spool_, Kind::spooled);
    }
}

protocol::Message IterativeJob::run(protocol::JobStats& stats) {
    run_passes();
    return finish(stats);
}

protocol::Message IterativeJob::step(const Put& put_order) {
    put_order(connection().send(Kind::prepare));
    expect(Kind::scanned);
    return run_passes();
}

}  // namespace quarry::client
