#include "extension/approximate/list_sorter.h"

namespace quarry::approximate {
namespace {

using index::Tuple;

// Followed by the values and the extra, and padded so that the next one's values are aligned.
struct Record {
    std::uint32_t values;
    std::uint32_t extra_bytes;
    ItemPointerData tid;

    std::size_t bytes() const {
        return sizeof(Record) + values * sizeof(float) +
               round_up<std::size_t>(extra_bytes, sizeof(float));
    }
};

void write(const Record& record, const Tuple& tuple, std::byte* out) {
    std::memcpy(out, &record, sizeof record);
    copy_to(std::as_bytes(tuple.value), out + sizeof record);
    std::byte* extra = out + sizeof record + tuple.value.size_bytes();
    copy_to(std::as_bytes(std::span(tuple.extra)), extra);
    std::fill(extra + record.extra_bytes, out + record.bytes(), std::byte{});
}

void read_records(std::span<const std::byte> bytes,
                  const std::function<void(const Tuple&)>& receive) {
    Tuple tuple{{}, {}, {}, false};
    while (!bytes.empty()) {
        Record record{};
        std::memcpy(&record, bytes.data(), sizeof record);
        tuple.tid = record.tid;
        tuple.value = {reinterpret_cast<const float*>(bytes.data() + sizeof record), record.values};
        tuple.extra.assign(reinterpret_cast<const char*>(tuple.value.data() + record.values),
                           record.extra_bytes);
        receive(tuple);
        bytes = bytes.subspan(record.bytes());
    }
}

// Larger chunks save no time, and a part that is never filled costs as much to clear.
std::size_t part_bytes_for(const ListSorter::Size& size) {
    const double row_bytes =
        static_cast<double>(size.dimensions * sizeof(float)) + 2 * sizeof(Record);
    const auto mean = static_cast<std::size_t>(size.expected_rows / size.lists * row_bytes);
    const std::size_t share = size.memory_bytes / (std::size_t{size.lists} + 1);
    return round_up<std::size_t>(std::min({share, 2 * mean, kMiB}) + 1, 64);
}

}  // namespace

ListSorter::ListSorter(const Size& size)
    : part_bytes_(part_bytes_for(size)),
      memory_(part_bytes_ * (std::size_t{size.lists} + 1)),
      lists_(std::size_t{size.lists} + 1) {}

// A chunk starts with room for the link.
void ListSorter::spill(List& list, std::span<std::byte> chunk) {
    std::memcpy(chunk.data(), &list.last, sizeof list.last);
    list.last = {file_.size(), chunk.size()};
    file_.append(chunk);
}

void ListSorter::add(const Tuple& tuple, std::uint32_t list) {
    List& state = lists_.at(list);
    const Record record{static_cast<std::uint32_t>(tuple.value.size()),
                        static_cast<std::uint32_t>(tuple.extra.size()), tuple.tid};
    if (sizeof(Chunk) + record.bytes() > part_bytes_) {
        scratch_.resize(sizeof(Chunk) + record.bytes());
        write(record, tuple, &scratch_[sizeof(Chunk)]);
        return spill(state, scratch_);
    }
    if (state.used + record.bytes() > part_bytes_) {
        spill(state, part(list).first(std::exchange(state.used, sizeof(Chunk))));
    }
    write(record, tuple, &part(list)[state.used]);
    state.used += record.bytes();
}

void ListSorter::read(std::uint32_t list, const std::function<void(const Tuple&)>& receive) {
    const List& state = lists_.at(list);
    read_records(part(list).first(state.used).subspan(sizeof(Chunk)), receive);
    for (Chunk chunk = state.last; chunk.bytes != 0;) {
        if (scratch_.size() < chunk.bytes) scratch_.resize(chunk.bytes);
        const std::span bytes = std::span(scratch_).first(chunk.bytes);
        file_.read(chunk.offset, bytes);
        std::memcpy(&chunk, bytes.data(), sizeof chunk);
        read_records(bytes.subspan(sizeof chunk), receive);
    }
}

}  // namespace quarry::approximate
