// ORDER BY column <=> query, where the custom scan does not serve. It knows neither LIMIT nor
// filter, so it is exact, and can return every row, NULLs last. It returns them in the operator's
// own order and never asks the executor to recheck that: rows lose their TID in the executor's
// reorder queue, and locking one then damages the table.
#include "extension/am/method.h"
#include "extension/pg/memory.h"
#include "extension/search/ordered_scan.h"
#include "extension/storage/catalog.h"
#include "extension/storage/tuple.h"

extern "C" {
#include <access/relscan.h>
}

namespace quarry::index {
namespace {

class Table final : public search::ScannedTable {
public:
    explicit Table(IndexScanDesc scan)
        : ScannedTable(scan->heapRelation, pg::OpenRelation(RelationGetRelid(scan->indexRelation)),
                       0, {}),
          scan_(scan) {}

    void begin_row() override {}
    std::optional<double> measure() override {
        const pg::Scratch::Use use(memory_);
        const pg::Value own = value.of(heap.row());
        if (!own) return std::nullopt;
        ScanKeyData& order = *scan_->orderByData;
        return DatumGetFloat8(pg::call(FunctionCall2Coll, &order.sk_func, order.sk_collation, *own,
                                       order.sk_argument));
    }
    bool is_within_bounds(std::optional<double> /*distance*/) override { return true; }
    void set_value(std::optional<double> distance) override {
        scan_->xs_heaptid = pg::tid_of(entry_id);
        scan_->xs_orderbyvals[0] = Float8GetDatum(distance.value_or(0));
        scan_->xs_orderbynulls[0] = !distance;
    }

private:
    IndexScanDesc scan_;
    pg::Scratch memory_;
};

struct ScanState {
    MemoryContext memory = CurrentMemoryContext;
    std::optional<Table> table;
    search::Searcher searcher;
    std::optional<search::OrderedScan> rows;
};

ScanState& state_of(IndexScanDesc scan) { return *static_cast<ScanState*>(scan->opaque); }

search::OrderedScan& started(IndexScanDesc scan) {
    ScanState& state = state_of(scan);
    if (state.rows) return *state.rows;
    if (scan->xs_want_itup || scan->numberOfOrderBys > 1 || !IsMVCCSnapshot(scan->xs_snapshot)) {
        throw Error(sqlstate::feature_not_supported,
                    {"a quarry index serves only ORDER BY one distance"});
    }
    count_scan(scan->indexRelation);
#if PG_VERSION_NUM >= 180000
    if (scan->instrument != nullptr) ++scan->instrument->nsearches;
#endif
    const pg::InContext scan_memory(state.memory);
    state.searcher.tables.assign({state.table ? &*state.table : &state.table.emplace(scan)});
    search::ScanRequest request;
    request.metric = metric_of(scan->indexRelation);
    if (scan->numberOfOrderBys == 1 && (scan->orderByData->sk_flags & SK_ISNULL) == 0) {
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        const Vector query = read_value(scan->indexRelation, scan->orderByData->sk_argument);
        request.query.assign(query.begin(), query.end());
        state.searcher.tables.expect_query(query, scan->xs_snapshot);
    }
    return state.rows.emplace(state.searcher, std::move(request));
}

}  // namespace

IndexScanDesc begin_scan(Relation index, int keys, int order_keys) {
    IndexScanDesc scan = RelationGetIndexScan(index, keys, order_keys);
    scan->xs_orderbyvals = static_cast<Datum*>(palloc0(sizeof(Datum) * (order_keys + 1)));
    scan->xs_orderbynulls = static_cast<bool*>(palloc0(sizeof(bool) * (order_keys + 1)));
    scan->opaque = pg::entry([&] { return pg::make_in<ScanState>(CurrentMemoryContext); });
    return scan;
}

void rescan(IndexScanDesc scan, ScanKey /*keys*/, int /*key_count*/, ScanKey order,
            int /*order_count*/) {
    if (order != nullptr) std::copy_n(order, scan->numberOfOrderBys, scan->orderByData);
    state_of(scan).rows.reset();
}

bool get_tuple(IndexScanDesc scan, ScanDirection /*direction*/) {
    scan->xs_recheck = false;
    scan->xs_recheckorderby = false;
    return pg::entry([&] { return started(scan).next() != nullptr; });
}

void end_scan(IndexScanDesc scan) {
    pg::entry([&] {
        state_of(scan).rows.reset();
        state_of(scan).table.reset();
    });
}

}  // namespace quarry::index
