#include "extension/populate/heap_writer.h"

#include <algorithm>
#include <array>

extern "C" {
#include <access/heapam_xlog.h>
#include <access/xact.h>
#include <access/xloginsert.h>
#include <pgstat.h>
#include <storage/freespace.h>
#include <storage/lmgr.h>
#include <storage/predicate.h>
#include <storage/smgr.h>
}

// The record that log() writes is the same from 15 to 18.
static_assert(PG_VERSION_NUM < 190000, "compare log() with heap_multi_insert()");

namespace quarry::populate {
namespace {

PageHeaderData& header_of(Page page) { return *reinterpret_cast<PageHeader>(page); }
std::size_t tuples_on(Page page) { return PageGetMaxOffsetNumber(page); }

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

HeapWriter::HeapWriter(Relation table, std::function<void(HeapTuple)> on_written)
    : table_(table),
      on_written_(std::move(on_written)),
      transaction_(pg::call(GetCurrentTransactionId)),
      command_(pg::call(GetCurrentCommandId, true)),
      kept_free_(RelationGetTargetPageFreeSpace(table, HEAP_DEFAULT_FILLFACTOR)),
      logged_(RelationNeedsWAL(table)),
      strategy_(pg::call(ring_of_buffers, logged_)),
      pages_(kBatchPages) {}

void HeapWriter::stamp(HeapTupleHeader header) const {
    header->t_infomask = (header->t_infomask & ~HEAP_XACT_MASK) | HEAP_XMAX_INVALID;
    header->t_infomask2 &= ~HEAP2_XACT_MASK;
    HeapTupleHeaderSetXmin(header, transaction_);
    HeapTupleHeaderSetCmin(header, command_);
    HeapTupleHeaderSetXmax(header, InvalidTransactionId);
}

void HeapWriter::start_page() {
    if (used_ == kBatchPages) flush();
    PageInit(page(used_++), BLCKSZ, 0);
}

// An empty page takes one tuple whatever the fillfactor.
HeapWriter::Room HeapWriter::reserve(std::size_t bytes, std::size_t count) {
    const std::size_t stride = MAXALIGN(bytes);
    if (used_ == 0 || !fits(bytes)) start_page();
    if (count > 1) {
        count = fits(bytes)
                    ? std::min(count, (free_bytes() - kept_free_) / (stride + sizeof(ItemIdData)))
                    : 1;
    }

    Page last = page(used_ - 1);
    PageHeaderData& header = header_of(last);
    ItemIdData* items = header.pd_linp + tuples_on(last);
    const std::size_t upper = header.pd_upper;
    for (std::size_t i = 0; i < count; ++i) {
        items[i] = {static_cast<unsigned>(upper - (i + 1) * stride), LP_NORMAL,
                    static_cast<unsigned>(bytes)};
    }
    header.pd_lower += count * sizeof(ItemIdData);
    header.pd_upper -= count * stride;
    return {last + upper - stride, stride, count};
}

void HeapWriter::log(Buffer buffer) {
    Page filled = BufferGetPage(buffer);
    xl_heap_multi_insert head{};
    head.flags = XLH_INSERT_LAST_IN_MULTI;
    head.ntuples = static_cast<uint16>(tuples_on(filled));
    char* out = record_.data;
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
    XLogRegisterBuffer(0, buffer, REGBUF_STANDARD | REGBUF_WILL_INIT);
    XLogRegisterBufData(0, record_.data, static_cast<int>(out - record_.data));
    XLogSetRecordFlags(XLOG_INCLUDE_ORIGIN);
    // On 15, PageSetLSN evaluates its argument twice.
    const XLogRecPtr end = XLogInsert(RM_HEAP2_ID, XLOG_HEAP2_MULTI_INSERT | XLOG_HEAP_INIT_PAGE);
    PageSetLSN(filled, end);
}

void HeapWriter::assign(Page filled, Buffer buffer) {
    last_block_ = BufferGetBlockNumber(buffer);
    last_free_ = PageGetHeapFreeSpace(filled);
    const std::size_t tuples = tuples_on(filled);
    ItemPointerData place;
    ItemPointerSetBlockNumber(&place, last_block_);
    for (std::size_t i = 0; i < tuples; ++i) {
        place.ip_posid = static_cast<OffsetNumber>(i + 1);
        tuple_on(filled, i).t_data->t_ctid = place;
    }
    pgstat_count_heap_insert(table_, static_cast<PgStat_Counter>(tuples));
}

// The buffer is locked, and its page is new.
void HeapWriter::place(Page filled, Buffer buffer) {
    assign(filled, buffer);
    START_CRIT_SECTION();
    memcpy(BufferGetPage(buffer), filled, BLCKSZ);
    MarkBufferDirty(buffer);
    if (logged_) log(buffer);
    END_CRIT_SECTION();
}

#if PG_VERSION_NUM >= 170000

// Pages that wait for no WAL go to the file in one call, which costs the kernel half as much as one
// for each. Their buffers, locked all the while, then hold what the file does, and so stay clean.
bool HeapWriter::write_through(std::size_t first, std::span<const Buffer> buffers) {
    const auto is_new = [](Buffer buffer) { return PageIsNew(BufferGetPage(buffer)); };
    if (logged_ || !std::ranges::all_of(buffers, is_new)) return false;
    std::array<const void*, kBatchPages> images{};
    for (std::size_t i = 0; i < buffers.size(); ++i) {
        assign(page(first + i), buffers[i]);
        PageSetChecksumInplace(page(first + i), last_block_);
        images[i] = page(first + i);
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
}

#elif PG_VERSION_NUM >= 160000

bool HeapWriter::write_through(std::size_t /*first*/, std::span<const Buffer> /*buffers*/) {
    return false;
}

#endif

#if PG_VERSION_NUM >= 160000

// Until a new page is locked, another session may start to use it. That one is left to it.
void HeapWriter::extend() {
    for (std::size_t placed = 0; placed < used_;) {
        std::array<Buffer, kBatchPages> room{};
        BufferManagerRelation relation{};
        relation.rel = table_;
        uint32 added = 0;
        ExtendBufferedRelBy(relation, MAIN_FORKNUM, strategy_, 0,
                            static_cast<uint32>(used_ - placed), room.data(), &added);
        const std::span<const Buffer> buffers(room.data(), added);
        for (const Buffer buffer : buffers) LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
        const bool written = write_through(placed, buffers);
        if (written) placed += added;
        for (const Buffer buffer : buffers) {
            if (!written && PageIsNew(BufferGetPage(buffer))) place(page(placed++), buffer);
            UnlockReleaseBuffer(buffer);
        }
    }
}

#else

// P_NEW takes a buffer for the next block and extends the file with zeros. A page that waits for no
// WAL can itself be what extends the file, and is then written once rather than twice.
void HeapWriter::extend() {
    LockRelationForExtension(table_, ExclusiveLock);
    const BlockNumber first = RelationGetNumberOfBlocks(table_);
    for (BlockNumber i = 0; i < used_; ++i) {
        const bool direct = !logged_ && first < MaxBlockNumber - kBatchPages;
        const Buffer buffer = ReadBufferExtended(table_, MAIN_FORKNUM, direct ? first + i : P_NEW,
                                                 RBM_ZERO_AND_LOCK, strategy_);
        if (direct) {
            assign(page(i), buffer);
            PageSetChecksumInplace(page(i), last_block_);
            smgrextend(RelationGetSmgr(table_), MAIN_FORKNUM, last_block_, page(i), false);
            memcpy(BufferGetPage(buffer), page(i), BLCKSZ);
        } else {
            place(page(i), buffer);
        }
        UnlockReleaseBuffer(buffer);
    }
    UnlockRelationForExtension(table_, ExclusiveLock);
}

#endif

// Only the check after the write is sure to meet a reader's predicate lock. The one before saves
// writing for a transaction that must fail.
void HeapWriter::flush() {
    CHECK_FOR_INTERRUPTS();
    CheckForSerializableConflictIn(table_, nullptr, InvalidBlockNumber);
    extend();
    CheckForSerializableConflictIn(table_, nullptr, InvalidBlockNumber);
    for (std::size_t i = 0; on_written_ && i < used_; ++i) {
        for (std::size_t item = 0; item < tuples_on(page(i)); ++item) {
            HeapTupleData tuple = tuple_on(page(i), item);
            tuple.t_tableOid = RelationGetRelid(table_);
            on_written_(&tuple);
        }
    }
    used_ = 0;
}

void HeapWriter::finish() {
    flush();
    FreeAccessStrategy(strategy_);
    if (last_block_ == InvalidBlockNumber) return;
    RecordPageWithFreeSpace(table_, last_block_, last_free_);
    FreeSpaceMapVacuumRange(table_, last_block_, last_block_ + 1);
}

}  // namespace quarry::populate
