#include "extension/storage/builder.h"

#include <algorithm>

#include "extension/pg/heap.h"
#include "extension/storage/options.h"
#include "extension/storage/pages.h"
#include "kernels/search/routes.h"

namespace quarry::index {

Builder::Builder(Relation index, ForkNumber fork) : pages_(index, fork), meta_(new_meta(index)) {
    const Options options = options_of(index);
    meta_.method = options.method;
    meta_.seed = options.seed;
    meta_.bits = options.bits;
    pages_.write(kMetaBlock, {PageKind::meta});
    pages_.write(kFirstDirectoryBlock, {PageKind::directory});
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

// The last segment gets room to double, if inserts are to go on there.
void Builder::finish(const approximate::Calibration& calibration) {
    if (segment_.list != kNoList) close_segment();
    if (segment_.slots > 0) {
        const std::uint32_t doubled = std::min(2 * segment_.slots, tile_rows(meta_.dimensions));
        write_segment(round_up(std::max(segment_.slots, doubled), kBlockRows));
    }
    write_directory(InvalidBlockNumber);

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

void Builder::write_directory(BlockNumber next) {
    pages_.write(meta_.last_directory,
                 {PageKind::directory, std::as_bytes(std::span(directory_)), next});
    directory_.clear();
}

void Builder::write_segment(std::uint32_t capacity) {
    if (directory_.size() == kSegmentsPerPage) {
        write_directory(pages_.blocks());
        meta_.last_directory = pages_.blocks();
        pages_.write(meta_.last_directory, {PageKind::directory});
    }
    segment_.version = meta_.version;
    segment_.first_block = pages_.blocks();
    segment_.capacity = capacity;
    pages_.append(PageKind::entries, std::as_bytes(std::span(entries_)),
                  kEntriesPerPage * sizeof(Entry), place_of_data(segment_, 0).block);
    pages_.append(PageKind::data, std::as_bytes(std::span(data_)), kContentBytes, end_of(segment_));
    directory_.push_back(std::exchange(segment_, {}));
    ++meta_.segments;
    entries_.clear();
    data_.clear();
}

}  // namespace quarry::index
