#include "extension/approximate/list_sorter.h"

namespace quarry::approximate {
namespace {

using index::Tuple;

// Followed by the values and the payload, and padded so that the next one's values are aligned.
struct Record {
    std::uint32_t values;
    std::uint32_t payload_bytes;
    ItemPointerData tid;

    std::size_t bytes() const {
        return sizeof(Record) + values * sizeof(float) +
               round_up<std::size_t>(payload_bytes, sizeof(float));
    }
};

void write(const Record& record, const Tuple& tuple, std::byte* out) {
    std::memcpy(out, &record, sizeof record);
    copy_to(std::as_bytes(tuple.value), out + sizeof record);
    std::byte* payload = out + sizeof record + tuple.value.size_bytes();
    copy_to(std::as_bytes(std::span(tuple.payload)), payload);
    std::fill(payload + record.payload_bytes, out + record.bytes(), std::byte{});
}

void read_records(std::span<const std::byte> bytes,
                  const std::function<void(const Tuple&)>& receive) {
    Tuple tuple{{}, {}, {}, false};
    while (!bytes.empty()) {
        Record record{};
        std::memcpy(&record, bytes.data(), sizeof record);
        tuple.tid = record.tid;
        tuple.value = {reinterpret_cast<const float*>(bytes.data() + sizeof record), record.values};
        tuple.payload.assign(reinterpret_cast<const char*>(tuple.value.data() + record.values),
                             record.payload_bytes);
        receive(tuple);
        bytes = bytes.subspan(record.bytes());
    }
}

std::size_t row_bytes(const ListSorter::Size& size) {
    return size.dimensions * sizeof(float) + 2 * sizeof(Record);
}

// The first touch of memory costs more than filling it, so a list's last part is a small share of
// it. Larger chunks than these save no time.
std::size_t part_bytes_for(const ListSorter::Size& size) {
    constexpr std::size_t kMaxPartBytes = 256 * kKiB;
    const auto rows = static_cast<std::size_t>(std::max(size.expected_rows / size.lists / 8, 4.0));
    const std::size_t share = size.memory_bytes / (std::size_t{size.lists} + 1);
    return round_up<std::size_t>(std::min({share, rows * row_bytes(size), kMaxPartBytes}) + 1, 64);
}

// A part for each list, and then what twice the expected rows could fill.
std::size_t memory_for(const ListSorter::Size& size, std::size_t part_bytes) {
    const std::size_t least = part_bytes * (std::size_t{size.lists} + 1);
    const auto rows = static_cast<std::size_t>(size.expected_rows);
    return std::max(least, std::min(size.memory_bytes, least + 2 * rows * row_bytes(size)));
}

}  // namespace

ListSorter::ListSorter(const Size& size)
    : part_bytes_(part_bytes_for(size)),
      memory_(memory_for(size, part_bytes_)),
      lists_(std::size_t{size.lists} + 1) {
    for (List& list : lists_) take_part(list);
}

void ListSorter::take_part(List& list) {
    list.parts.push_back(std::span(memory_).subspan(taken_bytes_, sizeof(Chunk)));
    taken_bytes_ += part_bytes_;
}

void ListSorter::move_on(List& list) {
    if (taken_bytes_ + part_bytes_ <= memory_.size()) take_part(list);
    if (++list.filling < list.parts.size()) return;
    for (std::span<std::byte>& part : list.parts) {
        spill(list, std::exchange(part, part.first(sizeof(Chunk))));
    }
    list.filling = 0;
}

// A chunk starts with room for the link.
void ListSorter::spill(List& list, std::span<std::byte> chunk) {
    std::memcpy(chunk.data(), &list.last, sizeof list.last);
    list.last = {file_.size(), chunk.size()};
    file_.append(chunk);
}

void ListSorter::add(const Tuple& tuple, std::uint32_t list) {
    List& state = lists_.at(list);
    const Record record{static_cast<std::uint32_t>(tuple.value.size()),
                        static_cast<std::uint32_t>(tuple.payload.size()), tuple.tid};
    if (sizeof(Chunk) + record.bytes() > part_bytes_) {
        scratch_.resize(sizeof(Chunk) + record.bytes());
        write(record, tuple, &scratch_[sizeof(Chunk)]);
        return spill(state, scratch_);
    }
    if (state.parts[state.filling].size() + record.bytes() > part_bytes_) move_on(state);
    std::span<std::byte>& part = state.parts[state.filling];
    write(record, tuple, part.data() + part.size());
    part = {part.data(), part.size() + record.bytes()};
}

void ListSorter::read(std::uint32_t list, const std::function<void(const Tuple&)>& receive) {
    const List& state = lists_.at(list);
    for (const std::span<std::byte> part : state.parts)
        read_records(part.subspan(sizeof(Chunk)), receive);
    for (Chunk chunk = state.last; chunk.bytes != 0;) {
        if (scratch_.size() < chunk.bytes) scratch_.resize(chunk.bytes);
        const std::span bytes = std::span(scratch_).first(chunk.bytes);
        file_.read(chunk.offset, bytes);
        std::memcpy(&chunk, bytes.data(), sizeof chunk);
        read_records(bytes.subspan(sizeof chunk), receive);
    }
}

}  // namespace quarry::approximate
