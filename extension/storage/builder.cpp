#include "extension/storage/builder.h"

#include <algorithm>

#include "extension/storage/catalog.h"
#include "extension/storage/segment_writer.h"

namespace quarry::index {

Builder::Builder(Relation index, ForkNumber fork) : pages_(index, fork), meta_(new_meta(index)) {
    pages_.reserve(kMetaBlock + 1);
}

Builder::Builder(Relation index, protocol::Message& shared)
    : pages_(index, MAIN_FORKNUM), meta_(new_meta(index)) {
    if (const auto numbers = shared.get_array<double>(); !numbers.empty())
        quantizer_.emplace(metric_of(index), numbers);
    expected_rows_ = shared.get<double>();
}

void Builder::share(protocol::Writer& out) const {
    out.put_array<double>(quantizer_ ? quantizer_->numbers() : std::vector<double>());
    out.put(expected_rows_);
}

void Builder::save(protocol::Writer& out) {
    close(nulls_);
    close(rows_);
    pages_.finish();
    out.put(meta_).put_array<Summary>(directory_);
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
    std::ranges::copy(saved.get_array<Summary>(), std::back_inserter(directory_));
}

void Builder::add(Tuple& tuple) {
    const bool null = tuple.value.empty();
    OpenSegment& open = null ? nulls_ : rows_;
    Segment& header = open.header;
    if (header.filled == header.capacity() ||
        open.heap.size() + tuple.heap_bytes() > header.heap_limit())
        close(open);
    header.holds_nulls = null ? 1 : 0;
    header.dimensions = tuple.dimensions();
    if (quantizer_ && !null) {
        tuple.encode(*quantizer_);
        open.codes += tuple.code;
        header.has_codes = 1;
    }
    open.entries.push_back(
        tuple.entry(static_cast<std::uint32_t>(open.heap.size()), meta_.version));
    tuple.append_to(meta_.type, open.values, open.heap);
    occupy(header, header.slots, tuple);
    count(tuple, meta_);
}

Stream Builder::write(PageKind kind, std::span<const std::byte> bytes, BlockNumber& next) {
    const std::uint32_t pages = pages_for(bytes.size());
    const Stream stream{pages, pages > 0 ? 1U : 0U, {{{next, pages}}}};
    while (!bytes.empty()) {
        const std::size_t count = std::min(bytes.size(), kContentBytes);
        pages_.write(next++, kind, bytes.first(count));
        bytes = bytes.subspan(count);
    }
    return stream;
}

// Processes that write to one file queue for the kernel's lock on it, and an index is in files of
// 1 GB. So each takes blocks for many segments at once, which spreads them over several files. That
// needs segments of one size, and ends well before the rows are expected to, so no block is left
// over.
BlockNumber Builder::take_blocks(const OpenSegment& segment, BlockNumber count) {
    constexpr double kSureShare = 0.85;
    constexpr double kRunsToTheEnd = 32;
    constexpr double kMaxRunBlocks = RELSEG_SIZE / 4.0;
    const Segment& header = segment.header;
    if (header.holds_nulls != 0 || segment.heap.size() % header.filled != 0 ||
        (run_.segments > 0 && count != run_.segment_blocks))
        return pages_.reserve(count);
    if (run_.segments == 0) {
        const double left = kSureShare * expected_rows_ / header.filled * count - pages_.blocks();
        const double most = count == run_.segment_blocks ? kMaxRunBlocks : 0;
        const auto segments =
            static_cast<std::uint32_t>(std::max(std::min(left / kRunsToTheEnd, most) / count, 1.0));
        run_ = {pages_.reserve(segments * count), count, segments};
    }
    --run_.segments;
    return std::exchange(run_.next, run_.next + count);
}

void Builder::close(OpenSegment& segment) {
    Segment& header = segment.header;
    if (header.filled == 0) return;
    const auto entries = std::as_bytes(std::span(segment.entries));
    BlockNumber next = take_blocks(
        segment, pages_for(entries.size()) + pages_for(segment.heap.size()) +
                     pages_for(segment.codes.size()) + pages_for(segment.values.size()) + 1);
    header.version = header.filled_at = meta_.version;
    header.heap_end = header.heap_used;
    header.entries = write(PageKind::entries, entries, next);
    header.heap = write(PageKind::heap, std::as_bytes(std::span(segment.heap)), next);
    header.codes = write(PageKind::codes, std::as_bytes(std::span(segment.codes)), next);
    header.values = write(PageKind::values, std::as_bytes(std::span(segment.values)), next);
    pages_.write(next, PageKind::segment, bytes_of(header));
    directory_.push_back(summary_of(header, next));
    header = {};
    segment.entries.clear();
    for (std::string* bytes : {&segment.codes, &segment.values, &segment.heap}) bytes->clear();
}

void Builder::finish() {
    close(nulls_);
    close(rows_);
    std::ranges::sort(directory_, {}, &Summary::block);
    const auto directory = std::as_bytes(std::span(directory_));
    const std::vector<double> numbers =
        quantizer_ && meta_.rows > 0 ? quantizer_->numbers() : std::vector<double>();
    const auto quantizer = std::as_bytes(std::span(numbers));

    BlockNumber next = kMetaBlock + 1;
    if (!directory.empty())
        next = pages_.reserve(pages_for(directory.size()) + pages_for(quantizer.size()));
    meta_.segments = static_cast<std::uint32_t>(directory_.size());
    meta_.directory = write(PageKind::directory, directory, next);
    const Blob blob{write(PageKind::blob, quantizer, next), quantizer.size(),
                    checksum_of(quantizer)};
    meta_.has_quantizer = numbers.empty() ? 0 : 1;
    meta_.blocks = next;
    meta_.trained_rows = meta_.method == approximate::Method::lsh ? meta_.rows : 0;

    std::vector<std::byte> first_page(place_of_log(0).offset + kLogRecords * sizeof(LogRecord));
    copy_to(bytes_of(meta_), first_page.data());
    copy_to(bytes_of(blob), &first_page[place_of_blob(kQuantizerBlob).offset]);
    pages_.write(kMetaBlock, PageKind::meta, first_page);
    pages_.finish();
}

}  // namespace quarry::index
