#include "extension/cognitive/directory.h"

#include "extension/cognitive/columns.h"
#include "extension/pg/memory.h"

extern "C" {
#include <access/heapam.h>
#include <storage/bufmgr.h>
#include <utils/snapmgr.h>
}

namespace quarry::cognitive {
namespace {

constexpr std::uint64_t kTagMask = ~std::uint64_t{0} << pg::kTidBits;

constexpr std::uint32_t kLineBytes = 64;

// Linear probing slows down past this share of the cells.
constexpr double kMaxLoad = 0.85;

}  // namespace

std::optional<Directory> Directory::read(Relation table, AttrNumber token, double expected_rows,
                                         std::size_t most_bytes) {
    const auto cells = static_cast<std::size_t>(
        std::min({2 * expected_rows + 16, static_cast<double>(most_bytes) / sizeof(std::uint64_t),
                  static_cast<double>(UINT32_MAX)}));
    auto room = static_cast<std::int64_t>(kMaxLoad * static_cast<double>(cells));
    if (expected_rows > static_cast<double>(room) || table->rd_tableam != GetHeapamTableAmRoutine())
        return std::nullopt;

    Directory directory(token, cells);
    TupleTableSlot* slot = pg::call(table_slot_create, table, nullptr);
    TableScanDesc scan = pg::call(table_beginscan, table, GetActiveSnapshot(), 0, nullptr);
    const pg::Scratch memory;
    while (pg::call(table_scan_getnextslot, scan, ForwardScanDirection, slot) && --room >= 0) {
        const pg::Scratch::Use use(memory);
        const std::optional<std::string_view> text = directory.token_in(slot);
        if (!text) continue;
        const std::uint64_t hash = hash_of(*text);
        std::size_t cell = directory.first_cell(hash);
        for (; directory.cells_[cell] != 0; cell = directory.after(cell)) pg::check_interrupts();
        directory.cells_[cell] = (hash & kTagMask) | pg::id_of(slot->tts_tid);
    }
    directory.buffers_.resize(reinterpret_cast<HeapScanDesc>(scan)->rs_nblocks, InvalidBuffer);
    pg::call(table_endscan, scan);
    pg::call(ExecDropSingleTupleTableSlot, slot);
    return room >= 0 ? std::optional(std::move(directory)) : std::nullopt;
}

bool Directory::fetch(Relation table, std::string_view token, TupleTableSlot* slot) {
    const std::uint64_t hash = hash_of(token);
    for (std::size_t cell = first_cell(hash); cells_[cell] != 0; cell = after(cell)) {
        if (((cells_[cell] ^ hash) & kTagMask) != 0) continue;
        if (fetch_row(table, pg::tid_of(cells_[cell] & ~kTagMask), slot) && token_in(slot) == token)
            return true;
    }
    return false;
}

// heap_fetch would wait for memory in turn for the table of buffers, and for each part of the row.
bool Directory::fetch_row(Relation table, ItemPointerData tid, TupleTableSlot* slot) {
    const BlockNumber block = ItemPointerGetBlockNumber(&tid);
    Buffer& buffer = buffers_.at(block);
    return pg::guard([&] {
#if PG_VERSION_NUM >= 160000
        const RelFileLocator file = table->rd_locator;
#else
        const RelFileNode file = table->rd_node;
#endif
        ExecClearTuple(slot);
        if (!BufferIsValid(buffer) || !ReadRecentBuffer(file, MAIN_FORKNUM, block, buffer))
            buffer = ReadBuffer(table, block);
        LockBuffer(buffer, BUFFER_LOCK_SHARE);
        Page page = BufferGetPage(buffer);
        ItemId item = PageGetItemId(page, tid.ip_posid);
        bool visible = tid.ip_posid <= PageGetMaxOffsetNumber(page) && ItemIdIsNormal(item);
        HeapTupleData& row = reinterpret_cast<BufferHeapTupleTableSlot*>(slot)->base.tupdata;
        if (visible) {
            char* bytes = PageGetItem(page, item);
            row = {ItemIdGetLength(item), tid, RelationGetRelid(table),
                   reinterpret_cast<HeapTupleHeader>(bytes)};
            for (std::uint32_t at = 0; at < row.t_len; at += kLineBytes)
                __builtin_prefetch(bytes + at);
            visible = HeapTupleSatisfiesVisibility(&row, GetActiveSnapshot(), buffer);
        }
        LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
        if (visible) ExecStoreBufferHeapTuple(&row, slot, buffer);
        ReleaseBuffer(buffer);
        return visible;
    });
}

std::optional<std::string_view> Directory::token_in(TupleTableSlot* slot) const {
    bool null = false;
    const Datum text = pg::call(slot_getattr, slot, token_, &null);
    return null ? std::nullopt : std::optional(pg::detoasted_bytes(text));
}

std::size_t Directory::first_cell(std::uint64_t hash) const {
    return (hash & UINT32_MAX) * cells_.size() >> 32;
}

}  // namespace quarry::cognitive
