#include "extension/storage/truncation.h"

#include "extension/pg/relation.h"
#include "extension/storage/segment_writer.h"

extern "C" {
#include <access/xact.h>
#include <catalog/storage.h>
#include <commands/vacuum.h>
#include <storage/lmgr.h>
}

namespace quarry::index {
namespace {

// Less than this share of the file, or than so many blocks, is not worth an exclusive lock.
constexpr BlockNumber kMinShare = 8;
constexpr BlockNumber kMinBlocks = 64;

std::array<Stream*, 4> streams_of(Segment& segment) {
    return {&segment.entries, &segment.codes, &segment.values, &segment.heap};
}

BlockNumber end_of(const Stream& stream) {
    BlockNumber end = 0;
    for (const auto [first, blocks] : stream.runs()) end = std::max(end, first + blocks);
    return end;
}

// A stream's extents ascend, and none lies across `end`.
void cut(Stream& stream, BlockNumber end) {
    stream.extent_count = static_cast<std::uint32_t>(std::ranges::count_if(
        stream.runs(), [&](const Stream::Extent& extent) { return extent.first < end; }));
    stream.pages =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(stream.pages, stream.blocks()));
}

// The directory and the blobs move to where the last segment with rows ends.
class Truncation {
public:
    explicit Truncation(Relation index)
        : index_(index),
          meta_(PageReader(index).meta()),
          directory_(PageReader(index).directory(meta_)) {
        PageReader pages(index);
        for (const Summary& summary : directory_) {
            if (summary.rows + summary.nulls == 0) continue;
            Segment segment = pages.segment(summary.block);
            end_ = std::max(end_, summary.block + 1);
            for (const Stream* stream : streams_of(segment)) end_ = std::max(end_, end_of(*stream));
        }
        std::vector<Stream::Extent> movable(meta_.directory.runs().begin(),
                                            meta_.directory.runs().end());
        std::uint32_t moved = meta_.directory.pages;
        for (std::uint32_t i = 0; i < kBlobs; ++i) {
            blobs_.at(i) = pages.blob(i);
            if (!is_in_use(i)) continue;
            std::ranges::copy(blobs_.at(i).stream.runs(), std::back_inserter(movable));
            moved += blobs_.at(i).stream.pages;
        }
        // Their new places must not overlap their old ones.
        std::ranges::sort(movable, {}, &Stream::Extent::first);
        for (const auto [first, blocks] : movable) {
            if (first < end_ + moved) end_ = std::max(end_, first + blocks);
        }
        gain_ = meta_.blocks - std::min(meta_.blocks, end_ + moved);
    }

    bool is_worthwhile() const { return gain_ >= std::max(kMinBlocks, meta_.blocks / kMinShare); }

    // Each record leaves a sound index.
    void run() {
        Change change(index_);
        change.meta().lanes.fill(kNoSegment);
        for (std::uint32_t i = 0; i < kBlobs; ++i) {
            if (is_in_use(i)) continue;
            cut(blobs_.at(i).stream, end_);
            blobs_.at(i).bytes = 0;
            change.put(place_of_blob(i), PageKind::meta, bytes_of(blobs_.at(i)));
        }
        change.commit();
        for (std::uint32_t number = 0; number < directory_.size(); ++number) release(number);

        BlockNumber next = end_;
        const Stream directory =
            moved(meta_.directory, PageKind::directory, directory_.size() * sizeof(Summary), next);
        for (Blob& blob : blobs_)
            blob.stream = moved(blob.stream, PageKind::blob, blob.bytes, next);
        change.meta().directory = directory;
        change.meta().blocks = next;
        change.put(place_of_blob(0), PageKind::meta, bytes_of(blobs_));
        change.commit();
        if (next < pg::call(RelationGetNumberOfBlocksInFork, index_, MAIN_FORKNUM))
            pg::call(RelationTruncate, index_, next);
    }

private:
    bool is_in_use(std::uint32_t blob) const {
        return blob == kQuantizerBlob ? meta_.has_quantizer != 0
                                      : meta_.lists != 0 && blob == meta_.model_blob;
    }

    void release(std::uint32_t number) {
        Summary& summary = directory_[number];
        if (summary.rows + summary.nulls > 0 || !summary.has_pages()) return;
        Segment segment = PageReader(index_).segment(summary.block);
        Change change(index_);
        if (summary.block >= end_) {
            summary.block = InvalidBlockNumber;
            put_summary(change, number, summary);
        } else {
            for (Stream* stream : streams_of(segment)) cut(*stream, end_);
            segment.slots = segment.heap_end = segment.gap_count = 0;
            change.put({summary.block, 0}, PageKind::segment, bytes_of(segment));
        }
        change.commit();
    }

    Stream moved(const Stream& stream, PageKind kind, std::size_t size, BlockNumber& next) const {
        if (end_of(stream) <= end_) return stream;
        std::vector<std::byte> bytes(size);
        PageReader(index_).read(stream, kind, 0, bytes);
        Stream copy{0, 1, {{{next, pages_for(size)}}}};
        next += pages_for(size);
        Change change(index_);
        change.write(copy, kind, 0, bytes);
        change.commit();
        return copy;
    }

    Relation index_;
    Meta meta_;
    std::vector<Summary> directory_;
    std::array<Blob, kBlobs> blobs_{};
    BlockNumber end_ = kMetaBlock + 1;
    BlockNumber gain_ = 0;
};

bool allows_truncation(Relation table) {
    const auto* options = reinterpret_cast<const StdRdOptions*>(table->rd_options);
#if PG_VERSION_NUM >= 180000
    return options != nullptr && options->vacuum_truncate_set ? options->vacuum_truncate
                                                              : vacuum_truncate;
#else
    return options == nullptr || options->vacuum_truncate;
#endif
}

std::vector<Oid>& waiting_indexes() {
    static std::vector<Oid> waiting;
    return waiting;
}

void on_transaction_event(XactEvent event, void* /*argument*/) {
    if (waiting_indexes().empty()) return;
    pg::entry([&] {
        for (const Oid oid : std::exchange(waiting_indexes(), {})) {
            if (event != XACT_EVENT_PRE_COMMIT ||
                !pg::call(ConditionalLockRelationOid, oid, AccessExclusiveLock))
                continue;
            const pg::OpenRelation index(oid);
            if (Truncation truncation(index.get()); truncation.is_worthwhile()) truncation.run();
        }
    });
}

}  // namespace

void truncate_at_commit(Relation index) {
    static bool is_registered = false;
    PageReader pages(index);
    const auto is_empty = [](const Summary& summary) {
        return summary.has_pages() && summary.rows + summary.nulls == 0;
    };
    if (std::ranges::none_of(pages.directory(pages.meta()), is_empty) ||
        !allows_truncation(pg::OpenRelation(index->rd_index->indrelid).get()) ||
        !Truncation(index).is_worthwhile())
        return;
    if (!std::exchange(is_registered, true))
        pg::call(RegisterXactCallback, on_transaction_event, nullptr);
    waiting_indexes().push_back(RelationGetRelid(index));
}

}  // namespace quarry::index
