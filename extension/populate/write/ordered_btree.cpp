#include "extension/populate/write/ordered_btree.h"

#include "extension/populate/partition_router.h"
#include "extension/populate/write/heap_writer.h"

extern "C" {
#include <access/genam.h>
#include <access/nbtree.h>
#include <access/xloginsert.h>
#include <catalog/pg_am_d.h>
#include <storage/smgr.h>
#if PG_VERSION_NUM >= 170000
#include <storage/bulk_write.h>
#endif
}

// A B-tree's pages are the same from 15 to 18.
static_assert(PG_VERSION_NUM < 190000 && BTREE_VERSION == 4, "compare TreeWriter with nbtsort.c");

namespace quarry::populate {
namespace {

// Everything here is plain data, since PostgreSQL's errors pass through it.

struct alignas(MAXIMUM_ALIGNOF) Entry {
    IndexTupleData header;
    std::array<char, INDEX_MAX_KEYS * sizeof(Datum)> keys;

    std::size_t size() const { return header.t_info & INDEX_SIZE_MASK; }
};

// Calls `visit` with the entry of each row in the first pages. Returns false at a key that is NULL
// or does not ascend, or at a row that has changed since it was inserted.
template <typename Visit>
bool each_entry(Relation table, Relation index, BlockNumber pages, const Visit& visit) {
    const int count = index->rd_att->natts;
    std::array<std::size_t, INDEX_MAX_KEYS> offsets;
    std::array<std::size_t, INDEX_MAX_KEYS> sizes;
    std::size_t end = 0;
    for (int i = 0; i < count; ++i) {
        sizes[i] = TupleDescAttr(index->rd_att, i)->attlen;
        offsets[i] = round_up(end, sizes[i]);
        end = offsets[i] + sizes[i];
    }
    Entry entry{};
    entry.header.t_info = MAXALIGN(sizeof entry.header + end);
    std::array<std::int64_t, INDEX_MAX_KEYS> last{};
    bool first = true;
    BufferAccessStrategy ring = GetAccessStrategy(BAS_BULKREAD);
    for (BlockNumber block = 0; block < pages; ++block) {
        CHECK_FOR_INTERRUPTS();
        // With other writers locked out, a pin keeps the tuples as they are but for hint bits.
        const Buffer buffer = ReadBufferExtended(table, MAIN_FORKNUM, block, RBM_NORMAL, ring);
        Page page = BufferGetPage(buffer);
        const OffsetNumber items = PageGetMaxOffsetNumber(page);
        bool ascends = true;
        for (OffsetNumber item = FirstOffsetNumber; ascends && item <= items; ++item) {
            const ItemIdData* id = PageGetItemId(page, item);
            __builtin_prefetch(page + std::max<int>(id->lp_off - 1024, 0));
            HeapTupleData tuple{
                id->lp_len, {}, InvalidOid, reinterpret_cast<HeapTupleHeader>(page + id->lp_off)};
            ascends = ItemIdIsNormal(id) &&
                      HeapTupleHeaderGetRawXmax(tuple.t_data) == InvalidTransactionId &&
                      !HeapTupleHeaderIsHeapOnly(tuple.t_data);
            bool above = std::exchange(first, false);
            for (int i = 0; ascends && i < count; ++i) {
                bool null = false;
                const std::int64_t key = DatumGetInt64(
                    heap_getattr(&tuple, index->rd_index->indkey.values[i], table->rd_att, &null));
                ascends = !null && (above || key >= last[i]);
                above |= key > std::exchange(last[i], key);
                store_att_byval(&entry.keys[offsets[i]], key, static_cast<int>(sizes[i]));
            }
            ascends &= above;
            ItemPointerSet(&entry.header.t_tid, block, item);
            if (ascends) visit(entry);
        }
        ReleaseBuffer(buffer);
        if (!ascends) return false;
    }
    return true;
}

// Fills one page of each level at a time. The first line pointer of each waits for its high key,
// which the rightmost page does not get.
class TreeWriter {
public:
    explicit TreeWriter(Relation index) : index_(index), order_(_bt_mkscankey(index, nullptr)) {
        order_->allequalimage = _bt_allequalimage(index, false);
#if PG_VERSION_NUM >= 170000
        bulk_ = smgr_bulk_start_rel(index, MAIN_FORKNUM);
#endif
    }

    void add(std::uint32_t height, const Entry& entry) {  // NOLINT(misc-no-recursion): once a level
        if (height == height_) start(height_++, P_NONE, next_block_++);
        Level& level = levels_[height];
        // The high key is no larger than an entry.
        if (level.header->pd_lower + sizeof(ItemIdData) + level.kept_free + 2 * entry.size() +
                sizeof(Datum) >
            level.header->pd_upper)
            close(height, entry);
        auto* id = reinterpret_cast<ItemId>(level.page() + level.header->pd_lower);
        if (height > 0 && id == level.header->pd_linp + 1) {
            put(level, minus_infinity(entry), id);
        } else {
            put(level, entry, id);
        }
        level.header->pd_lower += sizeof(ItemIdData);
    }

    void finish() {
        for (std::uint32_t height = 0; height < height_; ++height) {
            Level& level = levels_[height];
            if (height + 1 == height_) {
                BTPageGetOpaque(level.page())->btpo_flags |= BTP_ROOT;
            } else {
                link(height);
            }
            level.header->pd_lower -= sizeof(ItemIdData);
            std::memmove(level.header->pd_linp, level.header->pd_linp + 1,
                         level.header->pd_lower - SizeOfPageHeaderData);
            write(level.block, level.page());
        }
        Page meta = new_page();
        _bt_initmetapage(meta, height_ == 0 ? P_NONE : levels_[height_ - 1].block,
                         std::max(height_, 1U) - 1, order_->allequalimage);
        write(BTREE_METAPAGE, meta);
#if PG_VERSION_NUM >= 170000
        smgr_bulk_finish(bulk_);
#else
        // A checkpoint may have passed the records, and it knows nothing of these writes.
        if (RelationNeedsWAL(index_)) smgrimmedsync(RelationGetSmgr(index_), MAIN_FORKNUM);
#endif
    }

private:
    struct Level {
        PageHeader header;
        BlockNumber block;
        std::size_t kept_free;
        Entry low_key;

        Page page() const { return reinterpret_cast<Page>(header); }
    };

    static Entry minus_infinity(const Entry& pivot) {
        Entry bare{pivot.header, {}};
        bare.header.t_info = sizeof bare.header;
        BTreeTupleSetNAtts(&bare.header, 0, false);
        return bare;
    }

    static void put(Level& level, const Entry& entry, ItemId id) {
        const std::size_t size = entry.size();
        level.header->pd_upper -= size;
        char* const to = level.page() + level.header->pd_upper;
        for (std::size_t at = 0; at < size; at += MAXIMUM_ALIGNOF)
            std::memcpy(to + at, reinterpret_cast<const char*>(&entry) + at, MAXIMUM_ALIGNOF);
        ItemIdSetNormal(id, level.header->pd_upper, size);
    }

    void start(std::uint32_t height, BlockNumber left, BlockNumber block) {
        Level& level = levels_.at(height);
        level.header = reinterpret_cast<PageHeader>(new_page());
        level.block = block;
        level.kept_free = height == 0 ? BTGetTargetPageFreeSpace(index_)
                                      : BLCKSZ * (100 - BTREE_NONLEAF_FILLFACTOR) / 100;
        _bt_pageinit(level.page(), BLCKSZ);
        *BTPageGetOpaque(level.page()) = {left, P_NONE, height,
                                          static_cast<uint16>(height == 0 ? BTP_LEAF : 0), 0};
        level.header->pd_lower += sizeof(ItemIdData);
    }

    // The leftmost page has no low key, and its parent keeps none for it.
    void link(std::uint32_t height) {  // NOLINT(misc-no-recursion)
        Entry pivot = levels_[height].low_key;
        BTreeTupleSetDownLink(&pivot.header, levels_[height].block);
        add(height + 1, pivot);
    }

    void close(std::uint32_t height, const Entry& next) {  // NOLINT(misc-no-recursion)
        Level& level = levels_[height];
        Entry high_key = next;
        if (height == 0) {
            IndexTuple cut = _bt_truncate(
                index_, reinterpret_cast<IndexTuple>(level.page() + level.header->pd_upper),
                &high_key.header, order_);
            std::memcpy(&high_key, cut, IndexTupleSize(cut));
            pfree(cut);
        }
        put(level, high_key, level.header->pd_linp);
        const BlockNumber right = BTPageGetOpaque(level.page())->btpo_next = next_block_++;
        write(level.block, level.page());
        link(height);
        level.low_key = high_key;
        start(height, level.block, right);
    }

#if PG_VERSION_NUM >= 170000
    Page new_page() { return smgr_bulk_get_buf(bulk_)->data; }
    void write(BlockNumber block, Page page) {
        smgr_bulk_write(bulk_, block, reinterpret_cast<BulkWriteBuffer>(page), true);
    }

    BulkWriteState* bulk_;
#else
    static Page new_page() { return static_cast<Page>(palloc(BLCKSZ)); }
    void write(BlockNumber block, Page page) {
        PageImage image;
        Page own = static_cast<Page>(std::memcpy(&image, page, BLCKSZ));
        pfree(page);
        const bool logged = RelationNeedsWAL(index_);
#if PG_VERSION_NUM >= 160000
        if (logged) log_newpage(&index_->rd_locator, MAIN_FORKNUM, block, own, true);
#else
        if (logged) log_newpage(&index_->rd_node, MAIN_FORKNUM, block, own, true);
#endif
        PageSetChecksumInplace(own, block);
        (block < blocks_ ? smgrwrite : smgrextend)(RelationGetSmgr(index_), MAIN_FORKNUM, block,
                                                   own, logged);
        blocks_ = std::max(blocks_, block + 1);
    }

    BlockNumber blocks_ = 0;
#endif

    Relation index_;
    BTScanInsert order_;
    // At the least fillfactor and with the widest keys, each level still divides by 18.
    std::array<Level, 12> levels_{};
    std::uint32_t height_ = 0;
    BlockNumber next_block_ = BTREE_METAPAGE + 1;
};

}  // namespace

bool looks_ordered(Relation table, Relation index) {
    const FormData_pg_index& form = *index->rd_index;
    if (index->rd_rel->relam != BTREE_AM_OID || form.indnatts != form.indnkeyatts ||
        RelationGetIndexPredicate(index) != NIL)
        return false;
    for (int i = 0; i < form.indnatts; ++i) {
        if (form.indkey.values[i] <= 0 || index->rd_indoption[i] != 0 ||
            !orders_as_integers(
                index_getprocid(index, static_cast<AttrNumber>(i + 1), BTORDER_PROC)))
            return false;
    }
    return each_entry(table, index, 1, [](const Entry&) {});
}

std::optional<std::uint64_t> build_ordered(Relation table, Relation index) {
    TreeWriter tree(index);
    std::uint64_t entries = 0;
    const auto add = [&](const Entry& entry) {
        tree.add(0, entry);
        ++entries;
    };
    if (!each_entry(table, index, RelationGetNumberOfBlocks(table), add)) return std::nullopt;
    tree.finish();
    return entries;
}

}  // namespace quarry::populate
