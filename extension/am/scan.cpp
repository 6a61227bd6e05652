// ORDER BY column <=> query. The executor may filter out any number of rows, so a scan can return
// every row, NULLs last. It returns them in the operator's own order and never asks the executor to
// recheck that: rows lose their TID in the executor's reorder queue, and locking one then damages
// the table.
#include <queue>
#include <unordered_set>

#include "extension/am/method.h"
#include "extension/am/nearest.h"
#include "extension/pg/heap.h"
#include "extension/pg/memory.h"
#include "extension/planner/limit.h"
#include "extension/storage/catalog.h"
#include "extension/storage/indexed_value.h"
#include "extension/storage/pgvector.h"
#include "extension/storage/tuple.h"

extern "C" {
#include <access/relscan.h>
#include <catalog/pg_type.h>
#include <pgstat.h>
}

namespace quarry::index {
namespace {

// The sizes of an approximate scan's searches.
constexpr std::array<std::uint32_t, 4> kTiers{16, 128, 1024, 8192};

// Looks at entries' rows. It pins a page, so it must not outlive the call from PostgreSQL.
class RowCheck {
public:
    // `value` is null if the index's distances are the operator's.
    RowCheck(IndexScanDesc scan, const IndexedValue* value)
        : scan_(scan), value_(value), heap_(scan->heapRelation) {}

    // The entry with the operator's distance. Nothing if the scan's snapshot does not see its row.
    std::optional<Neighbour> operator()(Neighbour entry) {
        pg::check_interrupts();
        if (!heap_.fetch(pg::tid_of(entry.id), scan_->xs_snapshot)) return std::nullopt;
        if (value_ == nullptr || !entry.distance) return entry;
        if (!memory_) memory_.emplace();
        const pg::Scratch::Use use(*memory_);
        const pg::Value value = value_->of(heap_.row());
        if (!value) return std::nullopt;
        ScanKeyData& order = *scan_->orderByData;
        entry.distance = DatumGetFloat8(pg::call(FunctionCall2Coll, &order.sk_func,
                                                 order.sk_collation, *value, order.sk_argument));
        return entry;
    }

private:
    IndexScanDesc scan_;
    const IndexedValue* value_;
    pg::HeapFetcher heap_;
    std::optional<pg::Scratch> memory_;
};

// An approximate scan puts all rows in one sequence that depends on neither LIMIT nor OFFSET: what
// a search for the first tier finds, then what each larger search adds, and last all other rows in
// their exact order. A page is a slice of that, sorted. So pages never overlap, and none comes back
// short.
class Scan {
public:
    Scan(IndexScanDesc scan, Vector query, const std::optional<Limit>& limit)
        : entries_(scan->indexRelation, query, scan->xs_snapshot) {
        if (!entries_.has_distances()) return;
        if (holds_pgvectors(scan->indexRelation))
            bound_.emplace(entries_.metric(), query, entries_.meta());
        if (!limit) return;
        entries_.expect(static_cast<double>(limit->offset) + static_cast<double>(limit->count),
                        limit->passing_rows / static_cast<double>(entries_.meta().rows));
        if (!limit->approximate) return;
        to_skip_ = limit->offset;
        to_take_ = limit->count;
    }

    std::optional<Neighbour> next(RowCheck& check) {
        if (!std::exchange(started_, true)) search_tiers(check);
        if (!skipped_.empty()) return pop(skipped_);
        // Where the page reaches past the tiers, its exact rows are merged with the others.
        while (!taken_.empty() && !exact_ && to_take_ > 0) {
            const std::optional<Neighbour> entry = next_untiered(check);
            if (!entry) break;
            exact_ = check(*entry);
            if (exact_) --to_take_;
        }
        if (!taken_.empty() && (!exact_ || taken_.back() < *exact_)) return pop(taken_);
        return exact_ ? std::exchange(exact_, std::nullopt) : next_untiered(check);
    }

private:
    struct Farther {
        bool operator()(const Neighbour& a, const Neighbour& b) const { return b < a; }
    };

    static Neighbour pop(std::vector<Neighbour>& rows) {
        const Neighbour last = rows.back();
        rows.pop_back();
        return last;
    }

    void search_tiers(RowCheck& check) {
        for (const std::uint32_t size : kTiers) {
            const std::optional<search::Hits> hits =
                to_take_ > 0 ? entries_.approximate(size) : std::nullopt;
            if (!hits) break;
            for (std::size_t i = 0; i < hits->size() && to_take_ > 0; ++i) {
                const Rank& hit = hits->rank(i);
                if (!tiered_.insert(hit.id).second) continue;
                const std::optional<Neighbour> row = check({hit.id, hit.distance});
                if (!row) continue;
                (to_skip_ > 0 ? skipped_ : taken_).push_back(*row);
                --(to_skip_ > 0 ? to_skip_ : to_take_);
            }
        }
        std::sort(taken_.begin(), taken_.end(), Farther());
    }

    std::optional<Neighbour> next_untiered(RowCheck& check) {
        while (true) {
            const std::optional<Neighbour> entry =
                bound_ ? next_by_operator(check, *bound_) : entries_.next();
            if (!entry || !tiered_.contains(entry->id)) return entry;
        }
    }

    std::optional<Neighbour> next_by_operator(RowCheck& check, const OperatorBound& bound) {
        for (auto entry = entries_.peek(); entry && entry->distance; entry = entries_.peek()) {
            const Neighbour nearest_to_come{UINT64_MAX, bound.least(*entry->distance)};
            if (!measured_.empty() && measured_.top() < nearest_to_come) break;
            entries_.next();
            if (const std::optional<Neighbour> row = check(*entry)) measured_.push(*row);
        }
        if (measured_.empty()) return entries_.next();
        const Neighbour row = measured_.top();
        measured_.pop();
        return row;
    }

    Nearest entries_;
    std::optional<OperatorBound> bound_;
    std::priority_queue<Neighbour, std::vector<Neighbour>, Farther> measured_;

    bool started_ = false;
    std::uint64_t to_skip_ = 0;  // what is left of an approximate page's OFFSET and LIMIT
    std::uint64_t to_take_ = 0;
    std::unordered_set<std::uint64_t> tiered_;
    std::vector<Neighbour> skipped_;  // the tiers' rows before the page, and those in it
    std::vector<Neighbour> taken_;
    std::optional<Neighbour> exact_;
};

// What lasts through rescans.
struct ScanState {
    explicit ScanState(Relation index) {
        if (holds_pgvectors(index)) value.emplace(index);
    }

    std::optional<IndexedValue> value;
    std::optional<Scan> scan;
};

ScanState& state_of(IndexScanDesc scan) { return *static_cast<ScanState*>(scan->opaque); }

Scan& started(IndexScanDesc scan) {
    std::optional<Scan>& own = state_of(scan).scan;
    if (own) return *own;
    if (scan->xs_want_itup || scan->numberOfOrderBys > 1 || !IsMVCCSnapshot(scan->xs_snapshot)) {
        throw Error(sqlstate::feature_not_supported,
                    {"a quarry index serves only ORDER BY one distance"});
    }
    pg::guard([&] { pgstat_count_index_scan(scan->indexRelation); });
#if PG_VERSION_NUM >= 180000
    if (scan->instrument != nullptr) ++scan->instrument->nsearches;
#endif
    const bool has_query =
        scan->numberOfOrderBys == 1 && (scan->orderByData->sk_flags & SK_ISNULL) == 0;
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    return own.emplace(
        scan,
        has_query ? read_value(scan->indexRelation, scan->orderByData->sk_argument) : Vector(),
        has_query ? limit_of(*scan->orderByData) : std::nullopt);
}

}  // namespace

IndexScanDesc begin_scan(Relation index, int keys, int order_keys) {
    IndexScanDesc scan = RelationGetIndexScan(index, keys, order_keys);
    scan->xs_orderbyvals = static_cast<Datum*>(palloc0(sizeof(Datum) * (order_keys + 1)));
    scan->xs_orderbynulls = static_cast<bool*>(palloc0(sizeof(bool) * (order_keys + 1)));
    scan->opaque = pg::entry([&] { return pg::make_in<ScanState>(CurrentMemoryContext, index); });
    return scan;
}

void rescan(IndexScanDesc scan, ScanKey /*keys*/, int /*key_count*/, ScanKey order,
            int /*order_count*/) {
    if (order != nullptr) std::copy_n(order, scan->numberOfOrderBys, scan->orderByData);
    state_of(scan).scan.reset();
}

bool get_tuple(IndexScanDesc scan, ScanDirection /*direction*/) {
    return pg::entry([&] {
        const std::optional<IndexedValue>& value = state_of(scan).value;
        RowCheck check(scan, value ? &*value : nullptr);
        const std::optional<Neighbour> next = started(scan).next(check);
        if (!next) return false;
        scan->xs_heaptid = pg::tid_of(next->id);
        scan->xs_recheck = false;
        scan->xs_recheckorderby = false;
        scan->xs_orderbyvals[0] = Float8GetDatum(next->distance.value_or(0));
        scan->xs_orderbynulls[0] = !next->distance;
        return true;
    });
}

void end_scan(IndexScanDesc scan) { state_of(scan).scan.reset(); }

}  // namespace quarry::index
