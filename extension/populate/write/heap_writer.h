// Builds heap pages in the process's own memory, and appends them to a table through shared
// buffers. Each is logged as the record that COPY writes for a new page, which is smaller than its
// image.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "extension/pg/guard.h"
#include "kernels/core/big_vector.h"

extern "C" {
#include <access/htup_details.h>
#include <storage/bufmgr.h>
}

namespace quarry::populate {

// Aligned for direct I/O.
struct alignas(4096) PageImage {
    std::array<char, BLCKSZ> bytes;
};

// For after a page has been logged. Left alone, processes that find the WAL buffers full write them
// out a page at a time, and queue for that. The WAL writer does it in large pieces, beside them.
void wake_wal_writer(BlockNumber block);

// Whose the new rows are.
struct Stamp {
    TransactionId transaction;
    CommandId command;
    bool frozen;

    void put_on(HeapTupleHeader header) const;
};

// What the writers of one load have in common.
class PagePool {
public:
    PagePool(Stamp stamp, bool logged);

    Page take();
    void give(Page page) { free_.push_back(page); }

    // How to get a shared buffer. Null while the server has some that hold nothing.
    BufferAccessStrategy strategy() const;

    const Stamp stamp;
    PGAlignedBlock record{};

private:
    BufferAccessStrategy ring_;
    std::deque<BigVector<PageImage>> slabs_;
    std::vector<Page> free_;
};

// Its methods raise PostgreSQL's errors, so all but the constructor belong inside pg::guard.
class HeapWriter {
public:
    // `on_written` gets each tuple once it is in the table, with its place.
    HeapWriter(Relation table, PagePool& pool, std::function<void(HeapTuple)> on_written);

    Relation table() const { return table_; }
    std::size_t pages() const { return pages_.size(); }
    std::size_t tuples_on(std::size_t page) const {
        return pages_[page] == last_ ? (lower_ - SizeOfPageHeaderData) / sizeof(ItemIdData)
                                     : PageGetMaxOffsetNumber(pages_[page]);
    }

    // Zeroed room for a tuple, which lasts until its page is written. An empty page takes one
    // whatever the fillfactor.
    char* reserve(std::size_t bytes) {
        const std::size_t stride = MAXALIGN(bytes);
        if (lower_ + sizeof(ItemIdData) + kept_free_ + stride > upper_) start_page();
        upper_ -= stride;
        *reinterpret_cast<ItemIdData*>(last_ + lower_) = {static_cast<unsigned>(upper_), LP_NORMAL,
                                                          static_cast<unsigned>(bytes)};
        lower_ += sizeof(ItemIdData);
        __builtin_prefetch(last_ + upper_ - stride, 1);
        return last_ + upper_;
    }

    // Takes a whole tuple that may have to be toasted.
    void add_large(HeapTuple tuple);

    // Writing has two steps. The first gives so many pages their place in the table, and is quick.
    // Several processes can take the second at once. It returns how many tuples are new there.
    void extend(std::size_t pages);
    std::uint64_t write();

    void discard();

    // Offers the last page's room to other sessions.
    void finish() const;

private:
    void close_page();
    void start_page();
    BlockNumber add_blocks(std::size_t count) const;
    Buffer lock_block(BlockNumber block) const;
    void assign(Page filled, Buffer buffer);
    void place(Page filled, Buffer buffer);
    bool write_through(std::span<const Page> filled, std::span<const Buffer> buffers);
    void release(Buffer buffer);
    void map_frozen_blocks();
    void log(Buffer buffer);
    void place_pages();

    Relation table_;
    PagePool& pool_;
    std::function<void(HeapTuple)> on_written_;
    std::size_t kept_free_;  // by the fillfactor
    bool logged_;
    bool decoded_;
    bool has_other_writers_;

    std::vector<Page> pages_;
    // The last page's header is kept here, since those of many pages would share one cache set.
    Page last_ = nullptr;
    std::size_t lower_ = 0;
    std::size_t upper_ = 0;
    std::size_t extended_ = 0;  // of the pages
    BlockNumber first_block_ = InvalidBlockNumber;
    std::vector<BlockNumber> frozen_blocks_;  // that the visibility map does not show yet
    std::uint64_t inserted_ = 0;
    BlockNumber last_block_ = InvalidBlockNumber;
    std::size_t last_free_ = 0;
};

}  // namespace quarry::populate
