#include "extension/storage/indexed_value.h"

#include "extension/pg/memory.h"
#include "extension/pg/relation.h"
#include "extension/storage/tuple.h"

extern "C" {
#include <access/table.h>
#include <access/tableam.h>
#include <executor/executor.h>
}

namespace quarry::index {

IndexedValue::IndexedValue(Relation index) : column_(index->rd_index->indkey.values[0]) {
    pg::guard([&] {
        context_ = CreateStandaloneExprContext();
        predicate_ = ExecInitQual(RelationGetIndexPredicate(index), nullptr);
        if (column_ != 0) return;
        expression_ =
            ExecInitExpr(static_cast<Expr*>(linitial(RelationGetIndexExpressions(index))), nullptr);
    });
}

pg::Value IndexedValue::of(TupleTableSlot* row) const {
    bool null = true;
    const Datum value = pg::guard([&]() -> Datum {
        ResetExprContext(context_);
        context_->ecxt_scantuple = row;
        if (!ExecQual(predicate_, context_)) return 0;
        return column_ != 0 ? slot_getattr(row, column_, &null)
                            : ExecEvalExpr(expression_, context_, &null);
    });
    return null ? std::nullopt : pg::Value(value);
}

// After an error, the transaction's abort ends the scan.
std::optional<std::uint32_t> visible_length(Relation index, Snapshot snapshot) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    const pg::Scratch row_memory;
    const IndexedValue indexed(index);
    Relation table = pg::call(table_open, index->rd_index->indrelid, NoLock);
    TupleTableSlot* row = pg::call(table_slot_create, table, nullptr);
    TableScanDesc scan = pg::call(table_beginscan_strat, table, snapshot, 0, nullptr, true, false);

    std::optional<std::uint32_t> length;
    while (!length && pg::call(table_scan_getnextslot, scan, ForwardScanDirection, row)) {
        pg::check_interrupts();
        const pg::Scratch::Use use_row(row_memory);
        if (const pg::Value value = indexed.of(row))
            length = static_cast<std::uint32_t>(read_value(index, *value).size());
    }
    pg::guard([&] {
        table_endscan(scan);
        ExecDropSingleTupleTableSlot(row);
        table_close(table, NoLock);
    });
    return length;
}

}  // namespace quarry::index
