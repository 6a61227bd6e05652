// Reads and writes bytes of index pages. A reader locks one page at a time, and only while it
// copies. A writer that locks several takes the metapage first and a directory page next; any
// others are its own, under a SegmentLock or the MaintenanceLock.
#pragma once

#include <array>
#include <optional>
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

template <typename T>
auto bytes_of(T& value) {
    if constexpr (std::is_const_v<T>) {
        return std::as_bytes(std::span(&value, 1));
    } else {
        return std::as_writable_bytes(std::span(&value, 1));
    }
}

// Whether an earlier release built it. Until it is rebuilt, nothing reads or writes it.
bool is_outdated(Relation index);
// For a write that passes such an index by. Returns whether it is one.
bool abandon_if_outdated(Relation index);

// Keeps its last page pinned, so it must not outlive the call from PostgreSQL.
class PageReader {
public:
    explicit PageReader(Relation index, BufferAccessStrategy strategy = nullptr)
        : index_(index), strategy_(strategy) {}
    PageReader(const PageReader&) = delete;
    PageReader& operator=(const PageReader&) = delete;
    ~PageReader();

    // All of these check what they read, and throw damaged() rather than return nonsense.
    std::uint32_t format();
    Meta meta();
    Blob blob(std::uint32_t number);
    std::array<LogRecord, kLogRecords> log();
    Summary summary(const Meta& meta, std::uint32_t segment);
    std::vector<Summary> directory(const Meta& meta);
    Segment segment(BlockNumber block);
    Segment::Seal seal(BlockNumber block);
    void read(const Stream& stream, PageKind kind, std::size_t offset, std::span<std::byte> out);

    // Of all its slots, or of those from `first` up to `end`. They are not checked: the entry of a
    // slot that has been emptied since `segment` was read may be another row's.
    std::vector<Entry> entries(const Segment& segment) {
        return entries(segment, 0, segment.slots);
    }
    std::vector<Entry> entries(const Segment& segment, std::uint32_t first, std::uint32_t end);

    // Nothing if it does not match its checksum, as when it is being written.
    std::optional<std::vector<std::byte>> contents(const Blob& blob);

private:
    void read(Place place, PageKind kind, std::span<std::byte> out);
    template <typename T>
    T read(Place place, PageKind kind) {
        T value{};
        read(place, kind, bytes_of(value));
        return value;
    }

    Relation index_;
    BufferAccessStrategy strategy_;
    Buffer buffer_ = InvalidBuffer;
};

// Heavyweight locks, so that waiting for one shows in pg_locks and can be cancelled. Whoever holds
// a segment's takes no other. The MaintenanceLock is for the blobs.
enum class Wait : std::uint8_t { no, yes };

class SegmentLock {
public:
    SegmentLock(Relation index, std::uint32_t segment, Wait wait = Wait::yes);
    SegmentLock(const SegmentLock&) = delete;
    SegmentLock& operator=(const SegmentLock&) = delete;
    ~SegmentLock();

    bool held() const { return held_; }

private:
    Relation index_;
    std::uint32_t segment_;
    bool held_ = true;
};

class MaintenanceLock {
public:
    MaintenanceLock(Relation index, Wait wait);
    MaintenanceLock(const MaintenanceLock&) = delete;
    MaintenanceLock& operator=(const MaintenanceLock&) = delete;
    ~MaintenanceLock();

    bool held() const { return held_; }

private:
    Relation index_;
    ItemPointerData tid_{};
    bool held_ = true;
};

// Changes to at most four pages, which commit() makes, and logs, all at once.
class Change {
public:
    explicit Change(Relation index) : index_(index) {}
    Change(const Change&) = delete;
    Change& operator=(const Change&) = delete;
    ~Change();

    // The metapage as it is under its lock, to be changed in place until the commit.
    Meta& meta();

    // `fresh` starts the page anew, whatever a write that was never published left on it.
    void put(Place place, PageKind kind, std::span<const std::byte> bytes, bool fresh = false);

    // Gives a stream the blocks for so many bytes, and some to spare unless it will never pass
    // `most`. The stream must be stored in the same record.
    void reserve(Stream& stream, std::size_t bytes, std::size_t most = SIZE_MAX);

    // For bytes that no reader looks at yet, in as many records as they take. The last of those is
    // left to be committed. Bytes must not skip a page.
    void write(Stream& stream, PageKind kind, std::size_t offset, std::span<const std::byte> bytes);

    // Raises the index's version.
    void log(LogRecord record);

    void commit();

private:
    static constexpr std::size_t kMaxPages = MAX_GENERIC_XLOG_PAGES;

    Page page(BlockNumber block, PageKind kind, bool fresh);
    void extend_to(BlockNumber block);

    Relation index_;
    GenericXLogState* record_ = nullptr;
    std::array<Buffer, kMaxPages> buffers_{};
    std::array<Page, kMaxPages> images_{};
    std::size_t pages_ = 0;
};

// Under the MaintenanceLock.
void write_blob(Relation index, std::uint32_t number, std::span<const std::byte> bytes);
std::uint64_t checksum_of(std::span<const std::byte> bytes);

}  // namespace quarry::index
