// Reads and writes bytes of index pages. A reader locks one page at a time, and only while it
// copies. Writers take turns under WriteLock, so they may lock several in any order.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "extension/pg/guard.h"
#include "extension/storage/format.h"

extern "C" {
#include <access/generic_xlog.h>
#include <storage/bufmgr.h>
}

namespace quarry::index {

Error damaged(Relation index, std::string_view what);

Meta new_meta(Relation index);
std::uint64_t random_id();

void init_page(Page page, PageKind kind);
void put_content(Page page, std::size_t offset, std::span<const std::byte> bytes);
PageTail& tail_of(Page page);

// Keeps its last page pinned, so it must not outlive the call from PostgreSQL.
class PageReader {
public:
    explicit PageReader(Relation index, BufferAccessStrategy strategy = nullptr)
        : index_(index), strategy_(strategy) {}
    PageReader(const PageReader&) = delete;
    PageReader& operator=(const PageReader&) = delete;
    ~PageReader();

    // All of these check what they read, and throw damaged() rather than return nonsense.
    Meta meta();
    approximate::Calibration calibration();
    Segment segment(const SegmentRef& ref);
    SegmentRef next(const SegmentRef& ref);
    std::vector<Entry> entries(const Segment& segment, std::uint32_t first, std::uint32_t end);
    void data(const Segment& segment, std::size_t offset, std::span<std::byte> out);

private:
    PageTail read(Place place, PageKind kind, std::span<std::byte> out);

    Relation index_;
    BufferAccessStrategy strategy_;
    Buffer buffer_ = InvalidBuffer;
};

inline constexpr SegmentRef kFirstSegment{0, kFirstDirectoryBlock};
inline constexpr SegmentRef kNoSegment{UINT32_MAX, InvalidBlockNumber};

// A heavyweight lock, so that waiting for it shows in pg_locks and can be cancelled.
class WriteLock {
public:
    explicit WriteLock(Relation index);
    WriteLock(const WriteLock&) = delete;
    WriteLock& operator=(const WriteLock&) = delete;
    ~WriteLock();

private:
    Relation index_;
};

// Changes to at most four pages, which commit() makes, and logs, all at once.
class Change {
public:
    static constexpr std::size_t kMaxPages = MAX_GENERIC_XLOG_PAGES;

    explicit Change(Relation index) : index_(index) {}
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change();

    std::size_t pages() const { return pages_; }

    // `fresh` starts the page anew, whatever a write that was never published left on it.
    Page page(BlockNumber block, PageKind kind, bool fresh = false);

    template <typename T>
    void put(Place place, PageKind kind, const T& value, bool fresh = false) {
        put_content(page(place.block, kind, fresh), place.offset,
                    std::as_bytes(std::span(&value, 1)));
    }

    // Raises the version, and puts the segment and the metapage under it.
    void publish(Meta& meta, const SegmentRef& ref, Segment& segment);

    void commit();

private:
    Relation index_;
    GenericXLogState* record_ = nullptr;
    std::array<Buffer, kMaxPages> buffers_{};
    std::array<Page, kMaxPages> images_{};
    std::size_t pages_ = 0;
};

}  // namespace quarry::index
