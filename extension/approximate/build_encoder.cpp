#include "extension/approximate/build_encoder.h"

namespace quarry::approximate {
namespace {

using index::Tuple;

constexpr std::size_t kReportBytes = 64 * kKiB;

// Followed by the values and the payload.
struct Record {
    std::uint32_t list;
    std::uint32_t values;
    std::uint32_t payload_bytes;
    ItemPointerData tid;

    std::size_t bytes() const { return sizeof(Record) + values * sizeof(float) + payload_bytes; }
};

}  // namespace

QUARRY_WORKER(build) {
    index::IndexRows rows(worker);
    index::Builder builder(rows.index());
    BuildEncoder encoder(builder, worker);
    rows.feed(worker, encoder);
}

BuildEncoder::BuildEncoder(index::Builder& builder, client::Worker& worker)
    : builder_(builder), worker_(&worker) {
    if (!worker.arguments().exhausted()) pipe_ = std::make_unique<Pipe>(worker, receiver());
}

void BuildEncoder::share(protocol::Writer& out) const {
    if (pipe_) pipe_->share(out);
}

void BuildEncoder::tag(const Tagging& tagging, std::span<const float> arrays,
                       std::size_t memory_bytes, client::Activity& activity) {
    const auto spill = std::make_shared<pg::Spill>(memory_bytes);
    while (tagging.lists != 0 && lists_.size() <= tagging.lists) lists_.emplace_back(spill);
    open_pipe_ = [=, this, &activity](std::uint32_t dimensions) {
        Tagging own = tagging;
        own.hashing.dimensions = dimensions;
        pipe_ = std::make_unique<Pipe>(own, arrays, receiver(), activity);
    };
    if (tagging.hashing.dimensions != 0) open_pipe_(tagging.hashing.dimensions);
}

client::RowPipe<Tuple>::Receive BuildEncoder::receiver() {
    return [this](Vector row, Tuple& tuple, std::span<const std::byte> tag) {
        tuple.value = row;
        if (has_lists()) return gather(tuple, *reinterpret_cast<const Word*>(tag.data()));
        tuple.add_signature(tag);
        builder_.add(tuple);
    };
}

void BuildEncoder::add(Tuple* const& tuple) {
    const Vector row = tuple->value;
    if (!pipe_ && open_pipe_ && !row.empty()) open_pipe_(tuple->dimensions());
    if (pipe_ && !row.empty()) return pipe_->add(row, std::move(*tuple));
    if (has_lists()) return gather(*tuple, kNoList);
    builder_.add(*tuple);
}

void BuildEncoder::gather(const Tuple& tuple, std::uint32_t list) {
    const Record record{list, static_cast<std::uint32_t>(tuple.value.size()),
                        static_cast<std::uint32_t>(tuple.payload.size()), tuple.tid};
    if (worker_ == nullptr)
        return lists_.at(list).add(
            {pg::field_of(record), pg::bytes_of(tuple.value), tuple.payload});
    tuple.append_to(gathered_ += pg::field_of(record));
    if (gathered_.size() >= kReportBytes) send_gathered();
}

void BuildEncoder::send_gathered() {
    worker_->report([&](protocol::Writer& out) { out.put_text(gathered_); });
    gathered_.clear();
}

void BuildEncoder::finish() {
    if (pipe_) pipe_->drain();
    if (worker_ == nullptr) return;
    if (pipe_) pipe_->job()->detach();
    if (has_lists()) return send_gathered();
    worker_->report([&](protocol::Writer& out) { builder_.save(out); });
}

void BuildEncoder::combine(std::size_t /*worker*/, protocol::Message& report) {
    if (!has_lists()) return builder_.combine(report);
    for (std::string_view rest = report.get_text(); !rest.empty();) {
        std::string_view head = rest;
        const auto record = pg::take<Record>(head);
        lists_.at(record.list).add({rest.substr(0, record.bytes())});
        rest.remove_prefix(record.bytes());
    }
}

Calibration BuildEncoder::finish_tags(client::Activity& activity, protocol::JobStats& stats) {
    if (!pipe_) return {};
    protocol::JobStats own;
    const Calibration calibration = pipe_->finish(own);
    stats.rows = 0;
    stats += own;
    if (has_lists()) activity.begin("writing", stats.rows);
    Tuple tuple{{}, {}, {}, false};
    const auto write = [&](std::string_view bytes) {
        const auto record = pg::take<Record>(bytes);
        tuple.tid = record.tid;
        tuple.value = pg::take_array<float>(bytes, record.values);
        tuple.payload = bytes;
        builder_.add(tuple, record.list);
    };
    for (std::size_t list = 1; list <= lists_.size(); ++list) {
        lists_[list % lists_.size()].for_each_chunk(
            [&](std::string_view chunk) { pg::Spill::Stream::for_each_record(chunk, write); });
        activity.reach(builder_.meta().rows);
    }
    return calibration;
}

}  // namespace quarry::approximate
