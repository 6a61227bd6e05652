// ORDER BY column <=> query. The executor may filter out any number of rows, so a scan fetches the
// nearest in growing rounds until every row has come, NULLs last. Each round resumes after the
// last, so one that an approximate round has missed is skipped, and the order holds.
#include <cmath>

#include "extension/index/catalog.h"
#include "extension/index/limit.h"
#include "extension/index/method.h"
#include "extension/index/pgvector.h"
#include "extension/index/tuple.h"
#include "extension/pg/heap.h"
#include "extension/pg/memory.h"

#include "extension/search/round.h"

extern "C" {
#include <access/relscan.h>
#include <catalog/pg_type.h>
#include <pgstat.h>
}

namespace quarry::index {
namespace {

// A round costs a pass whatever its size. Without a LIMIT the first serves a cursor's first page.
constexpr std::uint32_t kLeastRound = 16;
constexpr std::uint32_t kPlainRound = 64;
constexpr std::uint32_t kMostFirstRound = 4096;

// Under a filter that passes less, the rows wanted lie too deep for a few lists.
constexpr double kLeastApproximateShare = 0.05;

// Between calls it holds nothing but memory, so an idle cursor is in nobody's way.
class Scan {
public:
    // With no query every distance is NULL, and any order will do.
    Scan(Relation index, Metric metric, Vector query, const std::optional<Limit>& limit)
        : reader_(index),
          query_(query.begin(), query.end()),
          spec_{metric, reader_.meta().dimensions, kPlainRound, false},
          searching_(!query.empty() && reader_.meta().rows > 0) {
        if (searching_ && !reader_.meta().ragged())
            search::check_query_length(query.size(), reader_);
        if (searching_ && limit) plan_for(*limit);
        if (searching_ && holds_pgvectors(index)) bound_.emplace(metric, query, reader_.meta());
    }

    // Whether the distances are only lower bounds of the operator's.
    bool needs_recheck() const { return bound_.has_value(); }

    struct Next {
        std::uint64_t id;
        std::optional<double> distance;
    };

    std::optional<Next> next() {
        if (next_hit_ == hits_.size() && searching_) search_round();
        if (next_hit_ < hits_.size()) {
            const Rank& rank = hits_.rank(next_hit_++);
            return Next{rank.id, bound_ ? bound_->least(rank.distance) : rank.distance};
        }
        while (nulls_.empty() && next_segment_ < reader_.meta().segments) {
            nulls_ = reader_.read_ids(next_segment_++, !query_.empty());
        }
        if (nulls_.empty()) return std::nullopt;
        const Next null{nulls_.back(), std::nullopt};
        nulls_.pop_back();
        return null;
    }

private:
    // The filter's luck gets two deviations, and dead rows a few to spare.
    void plan_for(const Limit& limit) {
        const Meta& meta = reader_.meta();
        const auto rows = static_cast<double>(meta.rows);
        const double share = std::clamp(limit.passing_rows / rows, 1 / rows, 1.0);
        const double wanted = (limit.rows + 2 * std::sqrt(limit.rows * (1 - share))) / share;
        const double depth = std::min(wanted + std::max(3.0, wanted / 8), rows + 1);
        const std::uint32_t most =
            std::min(kMostFirstRound, search::largest_round(spec_, query_.size(), 1));
        spec_.k = std::max(kLeastRound, static_cast<std::uint32_t>(std::min<double>(depth, most)));
        if (share >= kLeastApproximateShare) depth_ = static_cast<std::uint64_t>(depth);
    }

    void search_round() {
        const status::JobTimer timer(record_);
        status::Activity activity("index scan", "searching");
        activity.begin("searching", 0);
        record_.scanned_index = RelationGetRelid(reader_.relation());
        const std::size_t end = query_.size();
        const search::QueryList queries{query_, std::span(&end, 1)};
        std::vector<Rank> after;
        if (next_hit_ > 0) {
            after.push_back(hits_.rank(next_hit_ - 1));
            spec_.k = search::next_round_size(spec_, queries);
        }
        returned_ += hits_.size();
        if (depth_) depth_ = std::max(*depth_, returned_ + spec_.k);
        hits_ = {};
        const search::IndexSource source{&reader_, 0};
        hits_ = search::run_round({spec_, queries, after, depth_}, {std::span(&source, 1)},
                                  activity, record_);
        next_hit_ = 0;
        searching_ = hits_.size() == spec_.k;
    }

    Reader reader_;
    std::vector<float> query_;
    search::Spec spec_;
    bool searching_;
    std::optional<std::uint64_t> depth_;  // see Round
    std::uint64_t returned_ = 0;
    std::optional<OperatorBound> bound_;
    status::JobRecord record_;
    search::Hits hits_;
    std::size_t next_hit_ = 0;
    std::vector<std::uint64_t> nulls_;
    std::uint32_t next_segment_ = 0;
};

using ScanSlot = std::optional<Scan>;

ScanSlot& slot_of(IndexScanDesc scan) { return *static_cast<ScanSlot*>(scan->opaque); }

void start(IndexScanDesc scan) {
    if (scan->xs_want_itup || scan->numberOfOrderBys > 1 || !IsMVCCSnapshot(scan->xs_snapshot)) {
        throw Error(sqlstate::feature_not_supported,
                    {"a quarry index serves only ORDER BY one distance"});
    }
    const bool has_query =
        scan->numberOfOrderBys == 1 && (scan->orderByData->sk_flags & SK_ISNULL) == 0;
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    slot_of(scan).emplace(
        scan->indexRelation, metric_of(scan->indexRelation),
        has_query ? read_value(scan->indexRelation, scan->orderByData->sk_argument) : Vector(),
        has_query ? limit_of(*scan->orderByData) : std::nullopt);
    pg::guard([&] { pgstat_count_index_scan(scan->indexRelation); });
#if PG_VERSION_NUM >= 180000
    if (scan->instrument != nullptr) ++scan->instrument->nsearches;
#endif
}

}  // namespace

IndexScanDesc begin_scan(Relation index, int keys, int order_keys) {
    IndexScanDesc scan = RelationGetIndexScan(index, keys, order_keys);
    scan->xs_orderbyvals = static_cast<Datum*>(palloc0(sizeof(Datum) * (order_keys + 1)));
    scan->xs_orderbynulls = static_cast<bool*>(palloc0(sizeof(bool) * (order_keys + 1)));
    scan->opaque = pg::entry([] { return pg::make_in<ScanSlot>(CurrentMemoryContext); });
    return scan;
}

void rescan(IndexScanDesc scan, ScanKey /*keys*/, int /*key_count*/, ScanKey order,
            int /*order_count*/) {
    if (order != nullptr) std::copy_n(order, scan->numberOfOrderBys, scan->orderByData);
    slot_of(scan).reset();
}

bool get_tuple(IndexScanDesc scan, ScanDirection /*direction*/) {
    return pg::entry([&] {
        ScanSlot& slot = slot_of(scan);
        if (!slot) start(scan);
        const std::optional<Scan::Next> next = slot ? slot->next() : std::nullopt;
        if (!next) return false;
        scan->xs_heaptid = pg::tid_of(next->id);
        scan->xs_recheck = false;
        scan->xs_recheckorderby = slot->needs_recheck();
        scan->xs_orderbyvals[0] = Float8GetDatum(next->distance.value_or(0));
        scan->xs_orderbynulls[0] = !next->distance;
        return true;
    });
}

void end_scan(IndexScanDesc scan) { slot_of(scan).reset(); }

}  // namespace quarry::index
