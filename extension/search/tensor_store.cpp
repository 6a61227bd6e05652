#include "extension/search/tensor_store.h"

#include "extension/storage/catalog.h"

namespace quarry::search {
namespace {

constexpr std::size_t kReadAhead = 256 * kKiB;

struct StoredRow {
    std::uint64_t id;
    std::uint32_t values;
    std::uint32_t payload_bytes;
};

bool is_in_a_tile(const Row& row) {
    return !row.values.empty() && !is_oversized(row.values.size_bytes());
}

}  // namespace

TensorStore::TensorStore() : key_{.build_id = index::random_id()} {}

// A query skips the more of its terms, the better its matches so far are. So the first segments are
// small.
void TensorStore::add(const Row& row) {
    if (is_oversized(row.values.size_bytes())) oversized_.push_back(size());
    if (is_in_a_tile(row)) {
        const auto has_room = [&](const TileShape& shape) {
            const std::array<std::uint32_t, 3> rows{64, 1024, kMaxTileRows};
            return shape.capacity < rows.at(std::min(segments_.size(), rows.size()) - 1) &&
                   !is_oversized(shape.value_bytes() + row.values.size_bytes()) &&
                   shape.payload_bytes < kMiB;
        };
        if (segments_.empty() || !has_room(segments_.back().shape))
            segments_.push_back({size(), {kRagged}});
        TileShape& shape = segments_.back().shape;
        ++shape.capacity;
        shape.ragged_room += static_cast<std::uint32_t>(row.values.size());
        shape.payload_bytes += static_cast<std::uint32_t>(row.payload.size());
    }

    const StoredRow head{row.id, static_cast<std::uint32_t>(row.values.size()),
                         static_cast<std::uint32_t>(row.payload.size())};
    for (const std::string_view part : {pg::field_of(head), pg::bytes_of(row.values), row.payload})
        held_.insert(held_.end(), part.begin(), part.end());
    held_.resize(round_up(held_.size(), alignof(StoredRow)));
    ends_.push_back(file_.size() + held_.size());
    if (held_.size() < work_mem * kKiB) return;
    file_.append(std::as_bytes(std::span(held_)));
    held_.clear();
}

Row TensorStore::at(std::size_t number, std::size_t ahead) {
    const std::uint64_t begin = ends_[number];
    const std::uint64_t end = ends_[number + 1];
    const bool is_held = begin >= file_.size();
    if (!is_held && (begin < window_at_ || end > window_at_ + window_.size())) {
        window_.resize(std::min(end + ahead, file_.size()) - begin);
        file_.read(window_at_ = begin, std::as_writable_bytes(std::span(window_)));
    }
    std::string_view record(is_held ? &held_[begin - file_.size()] : &window_[begin - window_at_],
                            end - begin);
    const auto head = pg::take<StoredRow>(record);
    const auto values = pg::take_array<float>(record, head.values);
    return {head.id, 0, values, record.substr(0, head.payload_bytes)};
}

TileShape TensorStore::build(std::size_t segment, pg::TileSink& sink) {
    pg::check_interrupts();
    const auto& [first, shape] = segments_.at(segment);
    TileBuilder tile(sink.buffer(shape.bytes()), kRagged, shape.capacity, shape.ragged_room);
    for (std::size_t number = first; tile.shape().rows < shape.capacity; ++number) {
        Row row = at(number, kReadAhead);
        row.slot = tile.shape().rows;
        if (is_in_a_tile(row)) tile.add(row);
    }
    return tile.shape();
}

void TensorStore::send(Scorer& scorer, bool keep, const std::function<void()>& meanwhile) {
    client::EngineJob* job = scorer.job();
    if (job == nullptr) {
        for (std::size_t number = 0; number < size(); ++number) {
            pg::check_interrupts();
            if (const Row row = at(number, kReadAhead); !row.values.empty()) scorer.add(row);
        }
        return scorer.flush();
    }
    for (const std::size_t number : oversized_) scorer.add(at(number));
    if (!keep || segments_.empty()) {
        for (std::size_t i = 0; i < segments_.size(); ++i) job->submit(build(i, *job));
        return;
    }
    client::TransientIndex index{
        key_,
        static_cast<std::uint32_t>(ends_.back() / sizeof(float) / size()),
        {},
        [&](std::size_t segment, pg::TileSink& sink) { return build(segment, sink); }};
    for (const Segment& segment : segments_) index.segments.push_back({1, segment.shape.capacity});
    job->scan(
        index, std::exchange(is_cached_, true) ? meanwhile : [] {});
}

void TensorStore::release() {
    if (std::exchange(is_cached_, false) && client::engine_running())
        client::ask(protocol::Kind::evict, key_);
}

}  // namespace quarry::search
