#include "extension/populate/write/heap_writer.h"

#include <algorithm>
#include <array>
#include <ranges>

extern "C" {
#include <access/heapam.h>
#include <access/heapam_xlog.h>
#include <access/heaptoast.h>
#include <access/visibilitymap.h>
#include <access/xact.h>
#include <access/xlog.h>
#include <access/xloginsert.h>
#include <catalog/catalog.h>
#include <storage/buf_internals.h>
#include <storage/freespace.h>
#include <storage/lmgr.h>
#include <storage/smgr.h>
}

// The record that log() writes is the same from 15 to 18.
static_assert(PG_VERSION_NUM < 190000, "compare log() with heap_multi_insert()");

namespace quarry::populate {
namespace {

constexpr std::size_t kSlabPages = kHugePageBytes / BLCKSZ;
constexpr std::size_t kMaxLockedPages = 32;

PageHeaderData& header_of(Page page) { return *reinterpret_cast<PageHeader>(page); }

HeapTupleData tuple_on(Page page, std::size_t i) {
    const ItemIdData item = header_of(page).pd_linp[i];
    auto* header = reinterpret_cast<HeapTupleHeader>(page + item.lp_off);
    return {item.lp_len, header->t_ctid, InvalidOid, header};
}

// A ring keeps the load from emptying the server's cache. Each time round it must flush WAL, so a
// logged table takes a large one; any other takes one that stays in the processor's cache.
BufferAccessStrategy ring_of_buffers([[maybe_unused]] bool logged) {
#if PG_VERSION_NUM >= 160000
    return GetAccessStrategyWithSize(BAS_BULKWRITE, logged ? 16 * 1024 : 1024);
#else
    return GetAccessStrategy(BAS_BULKWRITE);
#endif
}

}  // namespace

void wake_wal_writer(BlockNumber block) {
    if (block % 32 == 0) XLogSetAsyncXactLSN(XactLastRecEnd);
}

void Stamp::put_on(HeapTupleHeader header) const {
    header->t_infomask = (header->t_infomask & ~HEAP_XACT_MASK) | HEAP_XMAX_INVALID |
                         (frozen ? HEAP_XMIN_FROZEN : 0);
    header->t_infomask2 &= ~HEAP2_XACT_MASK;
    HeapTupleHeaderSetXmin(header, transaction);
    HeapTupleHeaderSetCmin(header, command);
    HeapTupleHeaderSetXmax(header, InvalidTransactionId);
}

PagePool::PagePool(Stamp stamp, bool logged)
    : stamp(stamp), ring_(pg::call(ring_of_buffers, logged)) {}

// An unused buffer displaces nothing, and its page need not be written yet. Processes that write to
// one file queue for the kernel's lock on it.
BufferAccessStrategy PagePool::strategy() const { return have_free_buffer() ? nullptr : ring_; }

Page PagePool::take() {
    if (free_.empty()) {
        for (PageImage& image : slabs_.emplace_back(kSlabPages) | std::views::reverse)
            give(image.bytes.data());
    }
    Page page = free_.back();
    free_.pop_back();
    return page;
}

// From ShareLock on, not even VACUUM runs.
HeapWriter::HeapWriter(Relation table, PagePool& pool, std::function<void(HeapTuple)> on_written)
    : table_(table),
      pool_(pool),
      on_written_(std::move(on_written)),
      kept_free_(RelationGetTargetPageFreeSpace(table, HEAP_DEFAULT_FILLFACTOR)),
      logged_(RelationNeedsWAL(table)),
      decoded_(RelationIsLogicallyLogged(table)),
      has_other_writers_(!table->rd_islocaltemp &&
                         !CheckRelationLockedByMe(table, ShareLock, true)) {}

void HeapWriter::close_page() {
    if (last_ == nullptr) return;
    header_of(last_).pd_lower = std::exchange(lower_, 0);
    header_of(last_).pd_upper = std::exchange(upper_, 0);
    last_ = nullptr;
}

void HeapWriter::start_page() {
    close_page();
    PageInit(last_ = pages_.emplace_back(pool_.take()), BLCKSZ, 0);
    lower_ = header_of(last_).pd_lower;
    upper_ = header_of(last_).pd_upper;
}

// Decoding finds a row's toasted values only just before its record, so such a row goes in alone.
void HeapWriter::add_large(HeapTuple tuple) {
    const int options = pool_.stamp.frozen ? HEAP_INSERT_FROZEN : 0;
    if (decoded_) {
        heap_insert(table_, tuple, pool_.stamp.command, options, nullptr);
        if (on_written_) on_written_(tuple);
        return;
    }
    pool_.stamp.put_on(tuple->t_data);
    tuple = heap_toast_insert_or_update(table_, tuple, nullptr, options);
    if (MAXALIGN(tuple->t_len) > MaxHeapTupleSize) {
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("row is too big: size %zu, maximum size %zu", MAXALIGN(tuple->t_len),
                       MaxHeapTupleSize));
    }
    std::memcpy(reserve(tuple->t_len), tuple->t_data, tuple->t_len);
}

void HeapWriter::log(Buffer buffer) {
    Page filled = BufferGetPage(buffer);
    xl_heap_multi_insert head{};
    head.flags = XLH_INSERT_LAST_IN_MULTI | (decoded_ ? XLH_INSERT_CONTAINS_NEW_TUPLE : 0) |
                 (pool_.stamp.frozen ? XLH_INSERT_ALL_FROZEN_SET : 0);
    head.ntuples = PageGetMaxOffsetNumber(filled);
    char* const record = pool_.record.data;
    char* out = record;
    for (std::size_t i = 0; i < head.ntuples; ++i) {
        const HeapTupleData tuple = tuple_on(filled, i);
        auto* entry = reinterpret_cast<xl_multi_insert_tuple*>(SHORTALIGN(out));
        entry->datalen = static_cast<uint16>(tuple.t_len - SizeofHeapTupleHeader);
        entry->t_infomask2 = tuple.t_data->t_infomask2;
        entry->t_infomask = tuple.t_data->t_infomask;
        entry->t_hoff = tuple.t_data->t_hoff;
        out = reinterpret_cast<char*>(entry) + SizeOfMultiInsertTuple;
        out = static_cast<char*>(mempcpy(out, tuple.t_data->t_bits, entry->datalen));
    }
    XLogBeginInsert();
    XLogRegisterData(reinterpret_cast<char*>(&head), SizeOfHeapMultiInsert);
    XLogRegisterBuffer(0, buffer,
                       REGBUF_STANDARD | REGBUF_WILL_INIT | (decoded_ ? REGBUF_KEEP_DATA : 0));
    XLogRegisterBufData(0, record, static_cast<int>(out - record));
    XLogSetRecordFlags(XLOG_INCLUDE_ORIGIN);
    // On 15, PageSetLSN evaluates its argument twice.
    const XLogRecPtr end = XLogInsert(RM_HEAP2_ID, XLOG_HEAP2_MULTI_INSERT | XLOG_HEAP_INIT_PAGE);
    PageSetLSN(filled, end);
}

void HeapWriter::assign(Page filled, Buffer buffer) {
    last_block_ = BufferGetBlockNumber(buffer);
    last_free_ = PageGetHeapFreeSpace(filled);
    const std::size_t tuples = PageGetMaxOffsetNumber(filled);
    ItemPointerData place;
    ItemPointerSetBlockNumber(&place, last_block_);
    for (std::size_t i = 0; i < tuples; ++i) {
        place.ip_posid = static_cast<OffsetNumber>(i + 1);
        tuple_on(filled, i).t_data->t_ctid = place;
    }
    if (pool_.stamp.frozen) PageSetAllVisible(filled);
    inserted_ += tuples;
}

// The buffer is locked, and its page is new.
void HeapWriter::place(Page filled, Buffer buffer) {
    assign(filled, buffer);
    START_CRIT_SECTION();
    memcpy(BufferGetPage(buffer), filled, BLCKSZ);
    MarkBufferDirty(buffer);
    if (logged_) log(buffer);
    END_CRIT_SECTION();
    if (logged_) wake_wal_writer(last_block_);
}

void HeapWriter::release(Buffer buffer) {
    if (PageIsAllVisible(BufferGetPage(buffer)) && pool_.stamp.frozen)
        frozen_blocks_.push_back(BufferGetBlockNumber(buffer));
    UnlockReleaseBuffer(buffer);
}

// visibilitymap_set() logs each block under the lock of its page of the map, for which the workers
// would queue. Here one image of that page serves all its blocks. Nobody else sees a table that
// takes frozen rows.
void HeapWriter::map_frozen_blocks() {
    constexpr BlockNumber kByteBlocks = BITS_PER_BYTE / BITS_PER_HEAPBLOCK;
    constexpr BlockNumber kPageBlocks = (BLCKSZ - MAXALIGN(SizeOfPageHeaderData)) * kByteBlocks;
    for (std::size_t i = 0; i < frozen_blocks_.size();) {
        Buffer map = InvalidBuffer;
        visibilitymap_pin(table_, frozen_blocks_[i], &map);
        LockBuffer(map, BUFFER_LOCK_EXCLUSIVE);
        START_CRIT_SECTION();
        auto* bits = reinterpret_cast<std::uint8_t*>(PageGetContents(BufferGetPage(map)));
        for (; i < frozen_blocks_.size() && visibilitymap_pin_ok(frozen_blocks_[i], map); ++i) {
            const BlockNumber place = frozen_blocks_[i] % kPageBlocks;
            bits[place / kByteBlocks] |= VISIBILITYMAP_VALID_BITS
                                         << place % kByteBlocks * BITS_PER_HEAPBLOCK;
        }
        MarkBufferDirty(map);
        if (logged_) log_newpage_buffer(map, false);
        END_CRIT_SECTION();
        UnlockReleaseBuffer(map);
    }
    frozen_blocks_.clear();
}

#if PG_VERSION_NUM >= 160000

// Pages that wait for no WAL, and would soon leave the ring, go to the file in one call. That costs
// the kernel half as much as one for each. Their buffers, locked all the while, then hold what the
// file does, and so stay clean.
bool HeapWriter::write_through([[maybe_unused]] std::span<const Page> filled,
                               [[maybe_unused]] std::span<const Buffer> buffers) {
#if PG_VERSION_NUM >= 170000
    const auto is_new = [](Buffer buffer) { return PageIsNew(BufferGetPage(buffer)); };
    if (logged_ || (pool_.strategy() == nullptr && !table_->rd_islocaltemp) ||
        !std::ranges::all_of(buffers, is_new))
        return false;
    std::array<const void*, kMaxLockedPages> images{};
    for (std::size_t i = 0; i < buffers.size(); ++i) {
        assign(filled[i], buffers[i]);
        PageSetChecksumInplace(filled[i], last_block_);
        images[i] = filled[i];
    }
    // A call may not cross from one segment file to the next.
    for (std::size_t done = 0; done < buffers.size();) {
        const BlockNumber block = BufferGetBlockNumber(buffers[done]);
        const auto count =
            std::min<BlockNumber>(buffers.size() - done, RELSEG_SIZE - block % RELSEG_SIZE);
        smgrwritev(RelationGetSmgr(table_), MAIN_FORKNUM, block, &images[done], count, false);
        done += count;
    }
    for (std::size_t i = 0; i < buffers.size(); ++i)
        memcpy(BufferGetPage(buffers[i]), images[i], BLCKSZ);
    return true;
#else
    return false;
#endif
}

BlockNumber HeapWriter::add_blocks(std::size_t count) const {
    LockRelationForExtension(table_, ExclusiveLock);
    const BlockNumber first = RelationGetNumberOfBlocks(table_);
    smgrzeroextend(RelationGetSmgr(table_), MAIN_FORKNUM, first, static_cast<int>(count), false);
    UnlockRelationForExtension(table_, ExclusiveLock);
    return first;
}

void HeapWriter::extend(std::size_t pages) {
    if (pages == pages_.size()) close_page();
    extended_ = pages;
    if (pages > 0) first_block_ = add_blocks(pages);
}

// Until a new block is locked, another writer may start to use it. Only a read shows that.
Buffer HeapWriter::lock_block(BlockNumber block) const {
    const Buffer buffer =
        ReadBufferExtended(table_, MAIN_FORKNUM, block,
                           has_other_writers_ ? RBM_NORMAL : RBM_ZERO_AND_LOCK, pool_.strategy());
    if (has_other_writers_) LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
    return buffer;
}

// A block that another writer has used is left to it, and a further one is added.
void HeapWriter::place_pages() {
    const auto most = std::clamp<std::size_t>(NBuffers / MaxBackends / 2, 1, kMaxLockedPages);
    std::size_t blocks = extended_;
    for (std::size_t placed = 0; placed < extended_;) {
        CHECK_FOR_INTERRUPTS();
        if (blocks == 0) first_block_ = add_blocks(blocks = extended_ - placed);
        std::array<Buffer, kMaxLockedPages> room{};
        const std::span buffers(room.data(), std::min(blocks, most));
        for (Buffer& buffer : buffers) buffer = lock_block(first_block_++);
        blocks -= buffers.size();
        const bool written = write_through(std::span(pages_).subspan(placed), buffers);
        if (written) placed += buffers.size();
        for (const Buffer buffer : buffers) {
            if (!written && PageIsNew(BufferGetPage(buffer))) place(pages_[placed++], buffer);
            release(buffer);
        }
    }
}

#else

// This version can only extend a file by writing to it, so the first step does all the work. A page
// that waits for no WAL can itself be what extends the file, and is then written once, not twice.
void HeapWriter::extend(std::size_t pages) {
    if (pages == pages_.size()) close_page();
    for (extended_ = 0; extended_ < pages;) {
        CHECK_FOR_INTERRUPTS();
        LockRelationForExtension(table_, ExclusiveLock);
        BlockNumber block = RelationGetNumberOfBlocks(table_);
        for (const std::size_t end = std::min(pages, extended_ + kMaxLockedPages); extended_ < end;
             ++block) {
            Page filled = pages_[extended_++];
            const bool direct = !logged_ && block < MaxBlockNumber;
            const Buffer buffer = ReadBufferExtended(table_, MAIN_FORKNUM, direct ? block : P_NEW,
                                                     RBM_ZERO_AND_LOCK, pool_.strategy());
            if (direct) {
                assign(filled, buffer);
                PageSetChecksumInplace(filled, last_block_);
                smgrextend(RelationGetSmgr(table_), MAIN_FORKNUM, last_block_, filled, false);
                memcpy(BufferGetPage(buffer), filled, BLCKSZ);
            } else {
                place(filled, buffer);
            }
            release(buffer);
        }
        UnlockRelationForExtension(table_, ExclusiveLock);
    }
}

void HeapWriter::place_pages() {}

#endif

std::uint64_t HeapWriter::write() {
    place_pages();
    map_frozen_blocks();
    for (Page page : std::span(pages_).first(extended_)) {
        for (std::size_t item = 0; on_written_ && item < PageGetMaxOffsetNumber(page); ++item) {
            HeapTupleData tuple = tuple_on(page, item);
            tuple.t_tableOid = RelationGetRelid(table_);
            on_written_(&tuple);
        }
        pool_.give(page);
    }
    pages_.erase(pages_.begin(),
                 pages_.begin() + static_cast<std::ptrdiff_t>(std::exchange(extended_, 0)));
    return std::exchange(inserted_, 0);
}

void HeapWriter::discard() {
    close_page();
    for (Page page : pages_) pool_.give(page);
    pages_.clear();
}

void HeapWriter::finish() const {
    if (last_block_ == InvalidBlockNumber) return;
    RecordPageWithFreeSpace(table_, last_block_, last_free_);
    FreeSpaceMapVacuumRange(table_, last_block_, last_block_ + 1);
}

}  // namespace quarry::populate
