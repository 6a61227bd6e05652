#include "extension/storage/builder.h"

#include <algorithm>

#include "extension/pg/heap.h"
#include "extension/storage/options.h"
#include "extension/storage/pages.h"
#include "kernels/search/routes.h"

extern "C" {
#include <catalog/storage.h>
}

namespace quarry::index {

Builder::Builder(Relation index) : pages_(index, MAIN_FORKNUM), meta_(new_meta(index)) {}

Builder::Builder(Relation index, ForkNumber fork) : pages_(index, fork), meta_(new_meta(index)) {
    const Options options = options_of(index);
    meta_.method = options.method;
    meta_.seed = options.seed;
    meta_.bits = options.bits;
    if (pg::call(RelationGetNumberOfBlocksInFork, index, fork) != 0)
        pg::call(RelationTruncate, index, 0);
    pages_.reserve(kFirstDirectoryBlock + 1);
}

void Builder::save(protocol::Writer& out) {
    if (segment_.slots > 0) close_segment();
    pages_.finish();
    out.put(meta_).put_array<Segment>(directory_);
}

void Builder::combine(protocol::Message& saved) {
    const auto other = saved.get<Meta>();
    if (other.longest > 0)
        meta_.shortest =
            meta_.longest == 0 ? other.shortest : std::min(meta_.shortest, other.shortest);
    meta_.longest = std::max(meta_.longest, other.longest);
    meta_.dimensions = std::max(meta_.dimensions, other.dimensions);
    meta_.rows += other.rows;
    meta_.nulls += other.nulls;
    meta_.ragged_bytes += other.ragged_bytes;
    meta_.oversized += other.oversized;
    std::ranges::copy(saved.get_array<Segment>(), std::back_inserter(directory_));
}

void Builder::add_centroid(Vector centroid) {
    append({pg::tid_of(search::centroid_id(++meta_.lists)), centroid, {}, false}, kCentroids);
    ++segment_.rows;
    meta_.dimensions = static_cast<std::uint32_t>(centroid.size());
}

void Builder::add(const Tuple& tuple, std::uint32_t list) {
    append(tuple, list);
    count(tuple, meta_, segment_);
    if (list != kNoList) ++meta_.listed_rows;
}

void Builder::append(const Tuple& tuple, std::uint32_t list) {
    if (segment_.slots > 0 && (list != segment_.list || !can_append(segment_, tuple)))
        close_segment();
    if (segment_.slots == 0) {
        segment_.capacity = kMaxTileRows;
        segment_.data_limit = tuple.segment_bytes();
        segment_.list = list;
    }
    entries_.push_back(tuple.entry(segment_.data_bytes, tuple.space(), meta_.version));
    ++segment_.slots;
    segment_.data_bytes += tuple.space();
    tuple.append_to(data_);
    data_.resize(segment_.data_bytes);
}

// Inserts go on where the last segment ends, so the directory's further pages come before that one,
// even if it must be an empty one. It gets room to double.
void Builder::finish(const approximate::Calibration& calibration) {
    if (segment_.list != kNoList) close_segment();
    const auto extra_pages = static_cast<BlockNumber>(directory_.size() / kSegmentsPerPage);
    const BlockNumber first_extra = extra_pages > 0 ? pages_.reserve(extra_pages) : 0;
    if (segment_.slots == 0) segment_.data_limit = kSegmentDataBytes;
    if (segment_.slots > 0 || extra_pages > 0) {
        const std::uint32_t doubled = std::min(2 * segment_.slots, tile_rows(meta_.dimensions));
        write_segment(round_up(std::max({segment_.slots, doubled, 1U}), kBlockRows));
    }
    write_directory(first_extra);

    std::vector<std::byte> first_page(sizeof meta_);
    if (meta_.method != approximate::Method::exact) {
        meta_.built_rows = meta_.lists != 0 ? meta_.listed_rows : meta_.rows;
        first_page.resize(kCalibrationAt + sizeof calibration);
        std::memcpy(&first_page[kCalibrationAt], &calibration, sizeof calibration);
    }
    std::memcpy(first_page.data(), &meta_, sizeof meta_);
    pages_.write(kMetaBlock, {PageKind::meta, first_page});
    pages_.finish();
}

void Builder::close_segment() {
    segment_.data_limit = segment_.data_bytes;
    write_segment(segment_.slots);
}

void Builder::write_directory(BlockNumber first_extra) {
    std::ranges::sort(directory_, {}, &Segment::first_block);
    meta_.segments = static_cast<std::uint32_t>(directory_.size());
    std::span<const Segment> rest = directory_;
    for (BlockNumber next = first_extra; rest.size() > kSegmentsPerPage;
         meta_.last_directory = next++) {
        pages_.write(meta_.last_directory,
                     {PageKind::directory, std::as_bytes(rest.first(kSegmentsPerPage)), next});
        rest = rest.subspan(kSegmentsPerPage);
    }
    pages_.write(meta_.last_directory, {PageKind::directory, std::as_bytes(rest)});
}

void Builder::write_segment(std::uint32_t capacity) {
    segment_.version = meta_.version;
    segment_.capacity = capacity;
    segment_.first_block = pages_.reserve(end_of(segment_));
    const BlockNumber data = place_of_data(segment_, 0).block;
    pages_.spread(PageKind::entries, std::as_bytes(std::span(entries_)),
                  kEntriesPerPage * sizeof(Entry), {segment_.first_block, data});
    pages_.spread(PageKind::data, std::as_bytes(std::span(data_)), kContentBytes,
                  {data, end_of(segment_)});
    directory_.push_back(std::exchange(segment_, {}));
    entries_.clear();
    data_.clear();
}

}  // namespace quarry::index
