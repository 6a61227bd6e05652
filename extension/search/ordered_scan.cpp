#include "extension/search/ordered_scan.h"

#include "extension/pg/memory.h"
#include "extension/storage/catalog.h"

extern "C" {
#include <executor/executor.h>
#include <pgstat.h>
#include <utils/snapmgr.h>
}

namespace quarry::search {

void ScannedTable::restore(std::string_view payload) {
    const pg::InContext row_memory(
        filter.conditions().node->ps.ps_ExprContext->ecxt_per_tuple_memory);
    TupleTableSlot* row = heap.row();
    pg::call(ExecStoreAllNullTuple, row);
    for (int position = 0; const int16 column : IncludedColumns::of(0, index.get()).columns) {
        const FormData_pg_attribute& attribute = *TupleDescAttr(table->rd_att, column - 1);
        const pg::Value own =
            pg::read_payload(payload, position++, {attribute.attlen, attribute.attbyval});
        row->tts_values[column - 1] = own.value_or(0);
        row->tts_isnull[column - 1] = !own;
    }
}

BestValue::BestValue(const ScanRequest& request, std::span<IndexedTable* const> tables)
    : metric_(request.metric) {
    if (request.query.empty() || !index::holds_pgvectors(tables.front()->index.get())) return;
    index::Meta all = tables.front()->reader.meta();
    all.shortest = HUGE_VAL;
    for (const IndexedTable* table : tables) {
        const index::Meta& meta = table->reader.meta();
        if (meta.longest == 0) continue;
        all.shortest = std::min(all.shortest, meta.shortest);
        all.longest = std::max(all.longest, meta.longest);
    }
    bound_.emplace(metric_, request.query, all);
}

double BestValue::at(double distance, Form form) const {
    if (bound_)
        distance = bound_->least(metric_ == Metric::l2 ? std::max(distance, 0.0) : distance);
    if (form == Form::similarity) return 1 - distance + 0x1p-50;
    return form == Form::negated ? 0 - distance : distance;
}

OrderedScan::OrderedScan(Searcher& searcher, ScanRequest request)
    : searcher_(searcher),
      tables_(searcher.tables),
      request_(std::move(request)),
      best_(request_, tables_.tables()),
      to_skip_(request_.offset),
      to_take_(request_.count.value_or(0)) {
    slice_.is_last = request_.query.empty() || !tables_.has_vectors();
}

ScannedTable* OrderedScan::next() {
    const std::optional<Found> row = next_row();
    if (!row) return nullptr;
    load(*row);
    return &table_of(row->rank.id);
}

ScannedTable& OrderedScan::table_of(std::uint64_t id) const {
    return *static_cast<ScannedTable*>(tables_.find(id));
}

double OrderedScan::place_of(double value) const {
    if (std::isnan(value) && request_.nans == NanOrder::first) return -HUGE_VAL;
    return request_.form == Form::distance ? value : 0 - value;
}

// Fetches an entry's row. Returns whether that is visible and passes the conditions.
bool OrderedScan::admit(std::uint64_t id) {
    pg::check_interrupts();
    ScannedTable& table = table_of(id);
    if (!table.filter.may_pass(id & kRowIdMask)) return false;
    in_slot_.reset();
    table.begin_row();
    if (!table.heap.fetch(pg::tid_of(id), GetActiveSnapshot())) {
        tables_.reject();
        return false;
    }
    pg::guard([&] { pgstat_count_heap_fetch(table.index.get()); });
    in_slot_ = id;
    if (table.filter.passes(id & kRowIdMask, table.heap.row())) return true;
    tables_.reject();
    ++table.rejections;
    return false;
}

// Takes the next hit.
std::optional<OrderedScan::Found> OrderedScan::examine(Slice& slice) {
    const std::size_t hit = slice.next++;
    const Hits& hits = slice.whole->hits;
    const auto [distance, id] = hits.rank(hit);
    const bool is_seen = phase_ == Phase::tiers || !request_.is_ordered ? !seen_.insert(id).second
                                                                        : seen_.contains(id);
    if (is_seen) return std::nullopt;

    ScannedTable& table = table_of(id);
    Found row{{distance, id}, std::nullopt, std::nullopt};
    ++examined_;
    if (slice.whole->all_visible[hit]) {
        // Not every search has applied the conditions.
        if (!table.filter.pushed().admits(hits.payload(hit))) return std::nullopt;
        table.begin_row();
        table.restore(row.payload.emplace(hits.payload(hit)));
        in_slot_ = id;
    } else if (!admit(id)) {
        return std::nullopt;
    }
    ++passed_;
    if (best_.is_exact(request_.form)) {
        row.value = distance == -HUGE_VAL ? std::nan("") : best_.at(distance, request_.form);
    } else {
        row.value = table.measure();
        if (!row.value) return std::nullopt;
        row.rank.distance = place_of(*row.value);
    }
    return table.is_within_bounds(row.value) ? std::optional(std::move(row)) : std::nullopt;
}

void OrderedScan::load(const Found& row) {
    ScannedTable& table = table_of(row.rank.id);
    if (in_slot_ != row.rank.id) {
        table.begin_row();
        if (row.payload) {
            table.restore(*row.payload);
        } else if (!table.heap.fetch(pg::tid_of(row.rank.id), GetActiveSnapshot())) {
            throw Error(sqlstate::internal_error, {"a row has gone from the snapshot"});
        }
    }
    in_slot_.reset();
    table.entry_id = row.rank.id;
    table.set_value(row.value);
}

std::optional<OrderedScan::Found> OrderedScan::next_row() {
    if (phase_ == Phase::leading_nulls) {
        if (auto row = request_.nulls == ScanRequest::Nulls::first ? next_null() : std::nullopt) {
            std::uint64_t& left = to_skip_ > 0 ? to_skip_ : to_take_;
            left -= std::min<std::uint64_t>(left, 1);
            return row;
        }
        phase_ = Phase::tiers;
        if (!slice_.is_last && request_.accuracy == Accuracy::page) gather_page();
        if (!slice_.is_last && request_.accuracy == Accuracy::ascending) gather_ascending();
        phase_ = Phase::numbers;
    }
    if (phase_ == Phase::numbers) {
        if (auto row = next_number()) return row;
        phase_ = Phase::trailing_nulls;
    }
    return request_.nulls == ScanRequest::Nulls::last ? next_null() : std::nullopt;
}

std::optional<OrderedScan::Found> OrderedScan::next_null() {
    const bool only_nulls = !request_.query.empty();
    for (; table_ < tables_.tables().size(); ++table_, segment_ = 0) {
        IndexedTable& table = *tables_.tables()[table_];
        if (only_nulls && table.reader.meta().nulls == 0) continue;
        begin_filtering();
        if (table.filter.conditions().must_come_first) table.filter.settle();
        while (!nulls_.empty() || segment_ < table.reader.meta().segments) {
            if (nulls_.empty()) {
                tables_.adapt({1, 1, Costs::now()}, 0);
                nulls_ = table.reader.read_ids(segment_++, only_nulls);
                continue;
            }
            const std::uint64_t id = table.id_base + nulls_.back();
            nulls_.pop_back();
            if (admit(id)) return Found{{0, id}, std::nullopt, std::nullopt};
        }
    }
    return std::nullopt;
}

void OrderedScan::gather_page() {
    for (const std::uint32_t size : searcher_.tiers(request_)) {
        if (to_take_ == 0) break;
        for (Slice slice = searcher_.search_tier(request_, size);
             slice.next < slice.end && to_take_ > 0;) {
            std::optional<Found> row = examine(slice);
            if (!row) continue;
            (to_skip_ > 0 ? skipped_ : taken_).push_back(std::move(*row));
            --(to_skip_ > 0 ? to_skip_ : to_take_);
        }
    }
    std::ranges::sort(taken_, std::less(), &Found::rank);
}

// The nodes above may drop ties, and look at the row after the last. If the tiers are not enough
// for that, a first page is exact, and so is not short.
void OrderedScan::gather_ascending() {
    const double wanted = static_cast<double>(to_skip_) + static_cast<double>(to_take_);
    double distinct = 0;
    for (const std::uint32_t size : searcher_.tiers(request_)) {
        std::vector<Found> rows;
        for (Slice slice = searcher_.search_tier(request_, size); slice.next < slice.end;) {
            if (std::optional<Found> row = examine(slice)) rows.push_back(std::move(*row));
        }
        std::ranges::sort(rows, std::less(), &Found::rank);
        for (Found& row : rows) {
            if (floor_ && row.rank < *floor_) continue;
            if (!floor_ || floor_->distance < row.rank.distance) ++distinct;
            floor_ = row.rank;
            skipped_.push_back(std::move(row));
        }
        if (distinct > wanted) return;
    }
    if (request_.offset > 0) return;
    skipped_.clear();
    seen_.clear();
    floor_.reset();
}

std::optional<OrderedScan::Found> OrderedScan::next_number() {
    const auto pop = [](std::deque<Found>& rows) {
        Found first = std::move(rows.front());
        rows.pop_front();
        return first;
    };
    if (!skipped_.empty()) return pop(skipped_);
    // Where a page reaches past the tiers, its exact rows are merged with the others.
    if (!taken_.empty() && !exact_ && to_take_ > 0) {
        exact_ = next_exact();
        --to_take_;
    }
    if (!taken_.empty() && (!exact_ || taken_.front().rank < exact_->rank)) return pop(taken_);
    if (exact_) return std::exchange(exact_, std::nullopt);
    std::optional<Found> row = next_exact();
    while (row && floor_ && row->rank < *floor_) row = next_exact();
    return row;
}

// A row that its function may put in another place than the index does is held back, until none
// that is yet to come can be nearer.
std::optional<OrderedScan::Found> OrderedScan::next_exact() {
    const bool holds_back = request_.is_ordered && !best_.is_exact(request_.form);
    while (scanned_.empty()) {
        const bool has_hit = slice_.next < slice_.end;
        if (!measured_.empty()) {
            const auto ahead = [&] {
                const Rank rank = slice_.whole->hits.rank(has_hit ? slice_.next : slice_.end - 1);
                return Rank{place_of(best_.at(rank.distance, request_.form)), UINT64_MAX};
            };
            if ((!has_hit && slice_.is_last) || measured_.top().rank < ahead()) {
                Found row = measured_.top();
                measured_.pop();
                return row;
            }
        }
        if (has_hit) {
            std::optional<Found> row = examine(slice_);
            if (row && !holds_back) return row;
            if (row) measured_.push(std::move(*row));
        } else if (slice_.is_last) {
            return std::nullopt;
        } else if (!scan_instead()) {
            search_round();
        }
    }
    return next_scanned();
}

void OrderedScan::begin_filtering() {
    if (std::exchange(has_begun_filtering_, true)) return;
    tables_.begin({1, request_.count ? request_.wanted() : 10, Costs::now()});
}

void OrderedScan::search_round() {
    in_slot_.reset();  // a filter that comes first fetches into the same slot
    if (slice_.whole) {
        after_ = slice_.whole->hits.rank(slice_.end - 1);
    } else if (std::optional<Slice> ready = searcher_.prefetched(request_)) {
        slice_ = std::move(*ready);
        return;
    }
    const double wanted =
        request_.wanted() > passed_ ? request_.wanted() - passed_ : std::max(passed_, 1.0);
    const auto known_before = tables_.known_rows();
    begin_filtering();
    const double rejections = std::min(wanted * (examined_ - passed_) / (passed_ + 0.5),
                                       static_cast<double>(tables_.rows()));
    tables_.adapt({1, wanted, Costs::now()}, rejections);

    std::uint32_t size = searcher_.first_size(request_, after_ ? wanted : request_.wanted());
    if (tables_.known_rows() != known_before) {
        examined_ = passed_;
    } else if (slice_.whole) {
        size = std::max(size, searcher_.next_size(request_, slice_.whole->spec.k));
    } else if (!tables_.known_rows()) {
        // The tiers' rows will come again.
        size = std::max(size, std::min(static_cast<std::uint32_t>(2 * seen_.size()),
                                       searcher_.next_size(request_, size)));
    }
    slice_ = searcher_.search(request_, size, after_);
}

// Where a good part of the rows is within the bounds, a sequential scan finds them sooner than
// rounds do. Returns whether it has.
bool OrderedScan::scan_instead() {
    if (request_.is_ordered || !slice_.whole ||
        (request_.count && request_.wanted() < 16 * passed_))
        return false;
    double cost = 0;
    for (IndexedTable* table : tables_.tables()) {
        if (table->filter.is_volatile()) return false;
        cost += table->filter.scan_cost(static_cast<ScannedTable*>(table)->bounds,
                                        static_cast<double>(request_.query.size()));
    }
    const double round =
        searcher_.next_size(request_, slice_.whole->spec.k) * (Costs::kHit + Costs::kFetch);
    if (cost > 2 * round) return false;
    tables_.strategies().scanned = true;
    for (IndexedTable* table : tables_.tables()) {
        table->filter.settle_by_scan(static_cast<ScannedTable*>(table)->bounds);
        scanned_.push_back(table->filter.ids());
        table->filter.reset();
    }
    return true;
}

std::optional<OrderedScan::Found> OrderedScan::next_scanned() {
    for (; table_ < scanned_.size(); ++table_, next_id_ = 0) {
        auto& table = *static_cast<ScannedTable*>(tables_.tables()[table_]);
        while (const std::optional<std::uint64_t> id = scanned_[table_]->next(next_id_)) {
            pg::check_interrupts();
            next_id_ = *id + 1;
            table.begin_row();
            if (seen_.contains(table.id_base + *id) ||
                !table.heap.fetch(pg::tid_of(*id), GetActiveSnapshot()))
                continue;
            in_slot_ = table.id_base + *id;
            return Found{{0, table.id_base + *id},
                         table.shows_value ? table.measure() : std::nullopt,
                         std::nullopt};
        }
    }
    return std::nullopt;
}

}  // namespace quarry::search
