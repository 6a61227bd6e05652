#include "extension/populate/write/ordered_btree.h"

#include "extension/pg/nodes.h"
#include "extension/populate/partition_router.h"
#include "extension/populate/write/heap_writer.h"

extern "C" {
#include <access/genam.h>
#include <access/nbtree.h>
#include <access/xloginsert.h>
#include <catalog/pg_am_d.h>
#include <storage/smgr.h>
#include <utils/wait_event.h>
#if PG_VERSION_NUM >= 170000
#include <storage/bulk_write.h>
#endif
}

// A B-tree's pages are the same from 15 to 18.
static_assert(PG_VERSION_NUM < 190000 && BTREE_VERSION == 4, "compare NodeBuilder with nbtsort.c");

namespace quarry::populate {
namespace {

// Everything here is plain data, since PostgreSQL's errors pass through it.

struct alignas(MAXIMUM_ALIGNOF) Entry {
    IndexTupleData header;
    std::array<char, INDEX_MAX_KEYS * sizeof(Datum)> keys;

    std::size_t size() const { return header.t_info & INDEX_SIZE_MASK; }
    BlockNumber heap_page() const { return ItemPointerGetBlockNumberNoCheck(&header.t_tid); }
};

// A slice ends with a leaf that is partly empty, so it has many.
constexpr std::size_t kSliceLeaves = 128;
constexpr std::size_t kMaxSlicePages = 8192;

// Calls `visit` with the entry of each row from a page on, until that returns false. Returns false
// at a key that is NULL or does not ascend, or at a row that has changed since it was inserted.
template <typename Visit>
bool each_entry(Relation table, Relation index, BlockNumber from, const Visit& visit) {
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
    const BlockNumber pages = RelationGetNumberOfBlocks(table);
    bool wanted = true;
    for (BlockNumber block = from; wanted && block < pages; ++block) {
        CHECK_FOR_INTERRUPTS();
        // With other writers locked out, a pin keeps the tuples as they are but for hint bits.
        const Buffer buffer = ReadBufferExtended(table, MAIN_FORKNUM, block, RBM_NORMAL, ring);
        Page page = BufferGetPage(buffer);
        const OffsetNumber items = PageGetMaxOffsetNumber(page);
        bool ascends = true;
        for (OffsetNumber item = FirstOffsetNumber; wanted && ascends && item <= items; ++item) {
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
            if (ascends) wanted = visit(entry);
        }
        ReleaseBuffer(buffer);
        if (!ascends) return false;
    }
    return true;
}

// A page of the tree while it is filled. Its first line pointer waits for its high key.
class NodeBuilder {
public:
    NodeBuilder() = default;
    NodeBuilder(Relation index, std::uint32_t height)
        : header_(static_cast<PageHeader>(palloc(BLCKSZ))),
          kept_free_(height == 0 ? BTGetTargetPageFreeSpace(index)
                                 : BLCKSZ * (100 - BTREE_NONLEAF_FILLFACTOR) / 100),
          is_leaf_(height == 0) {
        _bt_pageinit(page(), BLCKSZ);
        *BTPageGetOpaque(page()) = {P_NONE, P_NONE, height,
                                    static_cast<uint16>(is_leaf_ ? BTP_LEAF : 0), 0};
        header_->pd_lower += sizeof(ItemIdData);
    }

    Page page() const { return reinterpret_cast<Page>(header_); }  // null if it has none
    IndexTuple last() const { return reinterpret_cast<IndexTuple>(page() + header_->pd_upper); }

    // The high key is no larger than an entry.
    bool has_room_for(const Entry& entry) const {
        return header_->pd_lower + sizeof(ItemIdData) + kept_free_ + 2 * entry.size() +
                   sizeof(Datum) <=
               header_->pd_upper;
    }

    void add(const Entry& entry) {
        auto* id = reinterpret_cast<ItemId>(page() + header_->pd_lower);
        if (!is_leaf_ && id == header_->pd_linp + 1) {
            put(minus_infinity(entry), id);
        } else {
            put(entry, id);
        }
        header_->pd_lower += sizeof(ItemIdData);
    }

    void close(const Entry& high_key) { put(high_key, header_->pd_linp); }

    // The rightmost page of a level has no high key.
    void close_rightmost() {
        header_->pd_lower -= sizeof(ItemIdData);
        std::memmove(header_->pd_linp, header_->pd_linp + 1,
                     header_->pd_lower - SizeOfPageHeaderData);
    }

private:
    static Entry minus_infinity(const Entry& pivot) {
        Entry bare{pivot.header, {}};
        bare.header.t_info = sizeof bare.header;
        BTreeTupleSetNAtts(&bare.header, 0, false);
        return bare;
    }

    void put(const Entry& entry, ItemId id) {
        const std::size_t size = entry.size();
        header_->pd_upper -= size;
        char* const to = page() + header_->pd_upper;
        for (std::size_t at = 0; at < size; at += MAXIMUM_ALIGNOF)
            std::memcpy(to + at, reinterpret_cast<const char*>(&entry) + at, MAXIMUM_ALIGNOF);
        ItemIdSetNormal(id, header_->pd_upper, size);
    }

    PageHeader header_ = nullptr;
    std::size_t kept_free_ = 0;
    bool is_leaf_ = false;
};

Entry copy_of(IndexTuple tuple) {
    Entry entry{};
    std::memcpy(&entry, tuple, IndexTupleSize(tuple));
    return entry;
}

// Makes the block part of the file. Any before it that are new stay holes until they are written.
void extend_to(Relation index, BlockNumber block) {
    PageImage zeros{};
    smgrextend(RelationGetSmgr(index), MAIN_FORKNUM, block, zeros.bytes.data(), true);
}

// It frees the page. A logged file is synced as a whole at the end.
void write_page(Relation index, BlockNumber block, Page page) {
    PageImage image;
    Page own = static_cast<Page>(std::memcpy(&image, page, BLCKSZ));
    pfree(page);
    const bool logged = RelationNeedsWAL(index);
    if (logged) {
#if PG_VERSION_NUM >= 160000
        log_newpage(&index->rd_locator, MAIN_FORKNUM, block, own, true);
#else
        log_newpage(&index->rd_node, MAIN_FORKNUM, block, own, true);
#endif
        wake_wal_writer(block);
    }
    PageSetChecksumInplace(own, block);
    smgrwrite(RelationGetSmgr(index), MAIN_FORKNUM, block, own, logged);
}

// The levels above the leaves, which are blocks 1 and on. It fills one page of each at a time.
class UpperLevels {
public:
    UpperLevels(Relation index, BlockNumber leaves) : index_(index), last_block_(leaves) {}

    // The leftmost page has no low key, and its parent keeps none for it.
    void link(std::uint32_t height, BlockNumber child,
              Entry low_key) {  // NOLINT(misc-no-recursion): once a level
        BTreeTupleSetDownLink(&low_key.header, child);
        if (height > height_) levels_.at(++height_) = {{index_, height}, new_block(), {}};
        Level& level = levels_[height];
        if (!level.node.has_room_for(low_key)) {
            Level right{{index_, height}, new_block(), low_key};
            level.node.close(low_key);
            BTPageGetOpaque(level.node.page())->btpo_next = right.block;
            BTPageGetOpaque(right.node.page())->btpo_prev = level.block;
            write_page(index_, level.block, level.node.page());
            link(height + 1, level.block, level.low_key);
            level = right;
        }
        level.node.add(low_key);
    }

    void finish() {
        for (std::uint32_t height = 1; height <= height_; ++height) {
            Level& level = levels_[height];
            if (height == height_) {
                BTPageGetOpaque(level.node.page())->btpo_flags |= BTP_ROOT;
            } else {
                link(height + 1, level.block, level.low_key);
            }
            level.node.close_rightmost();
            write_page(index_, level.block, level.node.page());
        }
        Page meta = static_cast<Page>(palloc(BLCKSZ));
        _bt_initmetapage(meta, height_ == 0 ? last_block_ : levels_[height_].block, height_,
                         _bt_allequalimage(index_, false));
        write_page(index_, BTREE_METAPAGE, meta);
    }

private:
    struct Level {
        NodeBuilder node;
        BlockNumber block;
        Entry low_key;
    };

    BlockNumber new_block() {
        extend_to(index_, ++last_block_);
        return last_block_;
    }

    Relation index_;
    BlockNumber last_block_;
    // At the least fillfactor and with the widest keys, each level still divides by 18.
    std::array<Level, 12> levels_{};
    std::uint32_t height_ = 0;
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
    return each_entry(table, index, 0, [](const Entry& entry) { return entry.heap_page() == 0; });
}

OrderedBuild::OrderedBuild(Relation table, Relation index)
    : heap_pages_(RelationGetNumberOfBlocks(table)) {
    std::size_t bytes = 1;  // of the first page's entries
    each_entry(table, index, 0, [&](const Entry& entry) {
        bytes += entry.size() + sizeof(ItemIdData);
        return entry.heap_page() == 0;
    });
    slice_pages_ = std::min(kSliceLeaves * BLCKSZ / bytes + 1, kMaxSlicePages);
    ConditionVariableInit(&changed_);
    extend_to(index, BTREE_METAPAGE);
#if PG_VERSION_NUM >= 170000
    // It writes nothing. At its end it syncs the file if a checkpoint has passed meanwhile.
    sync_ = smgr_bulk_start_rel(index, MAIN_FORKNUM);
#endif
}

// The slices get their blocks in turn, so that the leaves lie in order.
BlockNumber OrderedBuild::take_blocks(Relation index, std::uint64_t begin, BlockNumber count) {
    while (placed_ != begin) ConditionVariableSleep(&changed_, WAIT_EVENT_PARALLEL_FINISH);
    ConditionVariableCancelSleep();
    const BlockNumber first = leaves_.fetch_add(count) + 1;
    if (count > 0) extend_to(index, first + count - 1);
    placed_ += slice_pages_;
    ConditionVariableBroadcast(&changed_);
    return first;
}

// It reads one entry past the slice, for the last high key.
void OrderedBuild::write_slice(Relation table, Relation index, std::uint64_t begin) {
    BTScanInsert order = _bt_mkscankey(index, nullptr);
    List* pages = NIL;
    NodeBuilder leaf;
    std::uint64_t entries = 0;
    const auto add = [&](Entry& entry) {
        const bool within = entry.heap_page() < begin + slice_pages_;
        if (leaf.page() != nullptr && !(within && leaf.has_room_for(entry))) {
            leaf.close(copy_of(_bt_truncate(index, leaf.last(), &entry.header, order)));
            leaf = {};
        }
        if (!within) return false;
        if (leaf.page() == nullptr) pages = lappend(pages, (leaf = {index, 0}).page());
        leaf.add(entry);
        ++entries;
        return true;
    };
    if (!each_entry(table, index, begin, add)) out_of_order_ = true;
    if (leaf.page() != nullptr) leaf.close_rightmost();
    entries_ += entries;
    BlockNumber block = take_blocks(index, begin, list_length(pages));
    if (out_of_order_) return;
    for (Page page : pg::items<char>(pages)) {
        BTPageOpaque links = BTPageGetOpaque(page);
        links->btpo_prev = block == 1 ? P_NONE : block - 1;
        links->btpo_next = page == leaf.page() ? P_NONE : block + 1;
        if (P_LEFTMOST(links) && P_RIGHTMOST(links)) links->btpo_flags |= BTP_ROOT;
        write_page(index, block++, page);
    }
}

void OrderedBuild::write_leaves(Relation table, Relation index) {
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "quarry leaves", ALLOCSET_DEFAULT_SIZES);
    MemoryContext outer = MemoryContextSwitchTo(memory);
    for (std::uint64_t begin = 0;
         !out_of_order_ && (begin = taken_.fetch_add(slice_pages_)) < heap_pages_;) {
        write_slice(table, index, begin);
        MemoryContextReset(memory);
    }
    MemoryContextSwitchTo(outer);
}

// A leaf's high key is the low key of the next.
std::optional<std::uint64_t> OrderedBuild::finish(Relation index) {
    if (out_of_order_) return std::nullopt;
    UpperLevels upper(index, leaves_);
    Entry low_key{};
    for (BlockNumber block = 1; leaves_ > 1 && block <= leaves_; ++block) {
        CHECK_FOR_INTERRUPTS();
        upper.link(1, block, low_key);
        PageImage image;
        Page page = image.bytes.data();
        smgrread(RelationGetSmgr(index), MAIN_FORKNUM, block, page);
        low_key =
            copy_of(reinterpret_cast<IndexTuple>(PageGetItem(page, PageGetItemId(page, P_HIKEY))));
    }
    upper.finish();
#if PG_VERSION_NUM >= 170000
    smgr_bulk_finish(sync_);
#else
    // A checkpoint may have passed the records, and it knows nothing of these writes.
    if (RelationNeedsWAL(index)) smgrimmedsync(RelationGetSmgr(index), MAIN_FORKNUM);
#endif
    return entries_;
}

}  // namespace quarry::populate
