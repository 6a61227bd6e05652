#include "extension/source/heap_scan.h"

#include <numeric>

#include "extension/pg/heap.h"

extern "C" {
#include <pgstat.h>
#include <storage/bufmgr.h>
#include <utils/snapmgr.h>
}

namespace quarry::source {
namespace {

// Of a batch's computed values.
constexpr std::size_t kMaxBatchBytes = kMiB;

}  // namespace

HeapScan::HeapScan(const TableScan& scan, std::byte* shared)
    : table_(scan.table),
      scan_(scan),
      width_(static_cast<std::size_t>(list_length(scan.targets))),
      positions_(width_),
      values_(width_ * MaxHeapTuplesPerPage) {
    const pg::Scratch::Use use(memory_);
    pg::guard([&] { prepare(scan, shared); });
}

void HeapScan::prepare(const TableScan& scan, std::byte* shared) {
    Relation table = table_.get();
    heap_ = reinterpret_cast<HeapScanDesc>(
        shared != nullptr
            ? table_beginscan_parallel(table, reinterpret_cast<ParallelTableScanDesc>(shared))
            : table_beginscan_strat(table, GetActiveSnapshot(), 0, nullptr, true, false));
    slot_ = MakeSingleTupleTableSlot(table->rd_att, &TTSOpsHeapTuple);
    tuple_.t_tableOid = scan.table;
    context_ = CreateStandaloneExprContext();
    context_->ecxt_scantuple = slot_;
    filter_ = ExecInitQual(scan.conditions, nullptr);

    bool plain = true;
    for (std::size_t i = 0; i < width_; ++i) {
        const Expr* target = list_nth_node(TargetEntry, scan.targets, static_cast<int>(i))->expr;
        const int column = IsA(target, Var) ? reinterpret_cast<const Var*>(target)->varattno : 0;
        plain &= column > 0;
        if (column <= 0 || !TupleDescAttr(table->rd_att, column - 1)->attbyval)
            wanted_bytes_ = BLCKSZ;
        positions_[i] = column - 1;
        last_column_ = std::max(last_column_, column);
    }
    if (plain) return;
    std::iota(positions_.begin(), positions_.end(), 0);
    TupleTableSlot* result = MakeSingleTupleTableSlot(ExecTypeFromTL(scan.targets), &TTSOpsVirtual);
    projection_ = ExecBuildProjectionInfo(scan.targets, context_, result, nullptr, table->rd_att);
}

HeapScan::~HeapScan() {
    pg::release([&] {
        FreeExprContext(context_, true);
        ExecDropSingleTupleTableSlot(slot_);
        table_endscan(&heap_->rs_base);
    });
}

// The scan is asked for a page's first tuple, and then told that it has returned all the others.
bool HeapScan::next_page() {
    if (heap_getnext(&heap_->rs_base, ForwardScanDirection) == nullptr) return false;
    next_ = 0;
    has_roots_ = false;
    visible_ = heap_->rs_ntuples;
    heap_->rs_cindex = heap_->rs_ntuples - 1;
    for (std::int64_t i = 1; i < visible_; ++i) pgstat_count_heap_getnext(table_.get());

    // Tuples lie from the page's end downward, each to be read upward. That defeats the processor's
    // own prefetching.
    Page page = BufferGetPage(heap_->rs_cbuf);
    for (std::int64_t i = 0; i < visible_; ++i) {
        ItemId item = PageGetItemId(page, heap_->rs_vistuples[i]);
        const char* tuple = page + ItemIdGetOffset(item);
        const std::size_t bytes = std::min<std::size_t>(ItemIdGetLength(item), wanted_bytes_);
        for (std::size_t at = 0; at < bytes; at += 64) __builtin_prefetch(tuple + at, 0, 2);
    }
    return true;
}

std::uint64_t HeapScan::id_of_tuple() {
    ItemPointerData tid = tuple_.t_self;
    if (scan_.as_indexed && HeapTupleIsHeapOnly(&tuple_)) {
        if (!std::exchange(has_roots_, true)) {
            LockBuffer(heap_->rs_cbuf, BUFFER_LOCK_SHARE);
            heap_get_root_tuples(BufferGetPage(heap_->rs_cbuf), roots_.data());
            LockBuffer(heap_->rs_cbuf, BUFFER_LOCK_UNLOCK);
        }
        tid.ip_posid = roots_[tid.ip_posid - 1];
    }
    return scan_.id_base + pg::id_of(tid);
}

bool HeapScan::fill() {
    CHECK_FOR_INTERRUPTS();
    ResetExprContext(context_);
    rows_ = 0;
    if (next_ == visible_ && !next_page()) return false;
    Page page = BufferGetPage(heap_->rs_cbuf);
    const bool computes = filter_ != nullptr || projection_ != nullptr || scan_.test;
    while (next_ < visible_) {
        const OffsetNumber offset = heap_->rs_vistuples[next_++];
        ItemId item = PageGetItemId(page, offset);
        tuple_.t_data = reinterpret_cast<HeapTupleHeader>(PageGetItem(page, item));
        tuple_.t_len = ItemIdGetLength(item);
        ItemPointerSet(&tuple_.t_self, heap_->rs_cblock, offset);
        TupleTableSlot* row = ExecStoreHeapTuple(&tuple_, slot_, false);
        if (ExecQual(filter_, context_) && (!scan_.test || scan_.test(row, id_of_tuple()))) {
            if (projection_ != nullptr) {
                row = ExecProject(projection_);
            } else {
                slot_getsomeattrs(row, last_column_);
            }
            for (pg::Value* out = values_.data() + rows_ * width_; const int at : positions_)
                *out++ = row->tts_isnull[at] ? std::nullopt : pg::Value(row->tts_values[at]);
            ids_[rows_++] = id_of_tuple();
        }
        if (!computes) continue;
        CHECK_FOR_INTERRUPTS();
        if (MemoryContextMemAllocated(context_->ecxt_per_tuple_memory, false) > kMaxBatchBytes)
            break;
    }
    return true;
}

}  // namespace quarry::source
