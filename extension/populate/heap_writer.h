// Builds heap pages in the backend's own memory, and appends them to a table through shared
// buffers. Each is logged as the record that COPY writes for a new page, which is smaller than its
// image.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "extension/pg/guard.h"

extern "C" {
#include <access/htup_details.h>
#include <storage/bufmgr.h>
}

namespace quarry::populate {

// Its methods raise PostgreSQL's errors, so all but the constructor belong inside pg::guard.
class HeapWriter {
public:
    // `on_written` gets each tuple once it is in the table, with its place.
    HeapWriter(Relation table, std::function<void(HeapTuple)> on_written);

    // Room for `count` tuples of `bytes` each, or for as many as the page holds; at least one. The
    // tuples are zeroed, and lie downward from `first`.
    struct Room {
        char* first;
        std::size_t stride;
        std::size_t count;
    };
    Room reserve(std::size_t bytes, std::size_t count);

    // Whether reserve() would first write out the pages, and so end the life of earlier rooms.
    bool must_write_before(std::size_t bytes) { return used_ == kBatchPages && !fits(bytes); }

    // Makes a header that of a row which this command inserted.
    void stamp(HeapTupleHeader header) const;

    void finish();

private:
    static constexpr std::size_t kBatchPages = 32;

    Page page(std::size_t i) { return pages_[i].bytes.data(); }
    std::size_t free_bytes() {
        const auto* last = reinterpret_cast<PageHeader>(page(used_ - 1));
        return last->pd_upper - last->pd_lower;
    }
    bool fits(std::size_t bytes) {
        return free_bytes() >= kept_free_ + MAXALIGN(bytes) + sizeof(ItemIdData);
    }
    void start_page();
    void flush();
    void extend();
    void assign(Page filled, Buffer buffer);
    void place(Page filled, Buffer buffer);
    bool write_through(std::size_t first, std::span<const Buffer> buffers);
    void log(Buffer buffer);

    Relation table_;
    std::function<void(HeapTuple)> on_written_;
    TransactionId transaction_;
    CommandId command_;
    std::size_t kept_free_;  // by the fillfactor
    bool logged_;
    BufferAccessStrategy strategy_;

    // Aligned for direct I/O.
    struct alignas(4096) Image {
        std::array<char, BLCKSZ> bytes;
    };
    std::vector<Image> pages_;
    std::size_t used_ = 0;  // pages that have tuples
    PGAlignedBlock record_{};
    BlockNumber last_block_ = InvalidBlockNumber;
    std::size_t last_free_ = 0;
};

}  // namespace quarry::populate
