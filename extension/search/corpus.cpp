#include "extension/search/corpus.h"

#include <algorithm>

#include "extension/client/settings.h"
#include "extension/pg/nodes.h"
#include "extension/pg/vectors.h"
#include "extension/search/approximate.h"
#include "extension/search/shards.h"
#include "extension/storage/catalog.h"
#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/corpus.h"

extern "C" {
#include <executor/executor.h>
#include <optimizer/optimizer.h>
#include <pgstat.h>
#include <utils/snapmgr.h>
}

namespace quarry::search {
namespace {

constexpr pg::ColumnKind kTensorColumn{"tensors", "A tensor column has type quarry.tensor.",
                                       tensor::is_tensor_type};

source::VectorColumns find_columns(Relation relation, const RelationArguments& arguments) {
    source::VectorColumns columns{
        arguments.tensors ? pg::column_of_kind(relation, arguments.vector, kTensorColumn)
                          : pg::vector_column(relation, arguments.vector),
        pg::key_column(relation, arguments.key)};
    if (arguments.label) columns.label = pg::named_column(relation, arguments.label->column);
    if (arguments.group) columns.label = pg::named_column(relation, *arguments.group);
    if (arguments.tensors) columns.kind = source::VectorColumns::Kind::tensors;
    return columns;
}

FilterPtr filter_for(const Label& label, pg::Storage storage, std::size_t tables) {
    Condition condition{.kind = Condition::Kind::test, .passes_null = !label.value};
    if (pg::Value value = label.value) {
        const std::string key(storage.bytes_of(*value));
        condition.edges = {key, Condition::after(key)};
    }
    auto filter = std::make_shared<Filter>();
    for (std::size_t table = 0; table < tables; ++table) filter->tables[table] = {condition};
    return filter;
}

// The column of its table that a scan puts out in this place, or 0.
AttrNumber output_column(const ScanState* scan, int place) {
    const auto* entry = pg::as<TargetEntry>(list_nth(scan->ps.plan->targetlist, place));
    const Node* output = pg::without_relabels(pg::as<Node>(entry->expr));
    return IsA(output, Var) ? std::max<AttrNumber>(pg::as<Var>(output)->varattno, 0)
                            : AttrNumber{0};
}

// Plain C.
Conditions conditions_of(ScanState* scan, Relation index, bool hides_rows) {
    const Plan* plan = scan->ps.plan;
    Conditions conditions{.node = scan, .all = plan->qual, .rows = plan->plan_rows};
    if (IsA(plan, BitmapHeapScan)) {
        conditions.all = list_concat_copy(pg::as<BitmapHeapScan>(plan)->bitmapqualorig, plan->qual);
        conditions.bitmap = outerPlanState(scan);
        conditions.bitmap_rows = outerPlan(plan)->plan_rows;
    }
    const auto included = IncludedColumns::of(pg::as<Scan>(plan)->scanrelid, index);
    for (Node* clause : pg::items<Node>(conditions.all)) {
        List*& list = is_pushable(clause, included) ? conditions.pushed : conditions.residual;
        list = lappend(list, clause);
    }
    conditions.must_come_first = (hides_rows && conditions.residual != NIL) ||
                                 contain_volatile_functions(pg::as<Node>(conditions.all));
    return conditions;
}

}  // namespace

Readable::Readable(const RelationArguments& arguments)
    : source(arguments.oid),
      columns(find_columns(source.relation(), arguments)),
      key(columns.key.value_or(pg::Column())) {
    source.select(columns.numbers());
}

Corpus::Corpus(const RelationArguments& arguments)
    : named_(arguments), is_grouped_(arguments.group), key_storage_(pg::Storage::of(key().type)) {
    source::Source& source = named_.source;
    if (arguments.with_shards) source.take_shards();
    if (source.parts().size() >= pg::kMaxPartitions) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat(pg::name_of(relation()), " has more than ", pg::kMaxPartitions - 1,
                            " partitions")});
    }
    if (named_.columns.label) group_storage_ = pg::Storage::of(group().type);
    if (arguments.label) {
        pg::append_payload(label_, group_storage_, arguments.label->value);
        label_filter_ = filter_for(*arguments.label, group_storage_, source.parts().size());
    }
    for (const pg::OpenRelation& table : source.parts()) {
        for (const pg::OpenRelation& index :
             index::indexes_on(table.get(), pg::same_column(table.get(), vector()).number)) {
            metrics_.push_back(index::metric_of(index.get()));
        }
    }
    if (!arguments.metric && !shards().empty() && std::ranges::count(metrics_, Metric::cosine) == 0)
        std::ranges::copy(shards::metrics_on(shards(), vector()), std::back_inserter(metrics_));
    const std::optional<Metric> metric = arguments.metric ? arguments.metric : usual_metric();

    const bool is_rewritten =
        relation()->rd_rel->relkind == RELKIND_VIEW || pg::under_row_security(relation());
    if (!is_rewritten || arguments.label || !use_indexes_of_scans(metric)) {
        use_own_indexes(metric);
        if (source.has_rows_to_scan()) unindexed_.emplace(source, named_.columns, label_);
    }
    std::vector<IndexedTable*> tables;
    for (Part& part : parts_) {
        if (!is_grouped_ && part.key != 0)
            part.key_position = index::included_position(part.index.get(), part.key);
        part.may_skip_heap = part.key_position && part.filter.conditions().residual == NIL;
        tables.push_back(&part);
        index::count_scan(part.index.get());
    }
    tables_.assign(std::move(tables));
}

// An index holds the plain vectors, and so serves any metric exactly. One that may answer
// approximately is best, and after that one that includes the key.
std::optional<pg::OpenRelation> Corpus::best_index(std::vector<pg::OpenRelation> indexes,
                                                   AttrNumber key,
                                                   std::optional<Metric> metric) const {
    const auto merit = [&](const pg::OpenRelation& index) {
        const bool approximate = index::PageReader(index.get()).meta().can_approximate() &&
                                 index::metric_of(index.get()) == metric &&
                                 !client::search_effort().exact();
        return std::pair(approximate, index::included_position(index.get(), key).has_value());
    };
    if (indexes.empty()) return std::nullopt;
    return std::move(*std::ranges::max_element(indexes, {}, merit));
}

void Corpus::use_own_indexes(std::optional<Metric> metric) {
    source::Source& source = named_.source;
    for (std::size_t i = 0; i < source.parts().size(); ++i) {
        Relation table = source.parts()[i].get();
        const AttrNumber own_key = pg::same_column(table, key()).number;
        const AttrNumber third =
            named_.columns.label ? pg::same_column(table, group()).number : AttrNumber{0};
        // Neither an index nor the table stores a virtual column, which only a query computes.
        const auto is_virtual = [&](AttrNumber column) {
            return column != 0 && TupleDescAttr(table->rd_att, column - 1)->attgenerated == 'v';
        };
        if (is_virtual(own_key) || is_virtual(third)) continue;
        std::vector<pg::OpenRelation> fitting;
        for (pg::OpenRelation& index : source.indexes(i, vector())) {
            if (!label_filter_ || index::included_position(index.get(), third) == 0)
                fitting.push_back(std::move(index));
        }
        std::optional<pg::OpenRelation> index = best_index(std::move(fitting), own_key, metric);
        if (!index) continue;
        Part& part = parts_.emplace_back(table, std::move(*index), i, Conditions());
        part.key = own_key;
        part.group = third;
        source.leave_out(i);
    }
}

// For a view, or under row security. Returns whether every table that it reads has an index.
bool Corpus::use_indexes_of_scans(std::optional<Metric> metric) {
    const source::StartedScans& started = scans_.emplace(named_.source.whole());
    std::vector<ScanState*> scans(started.scans().begin(), started.scans().end());
    std::ranges::stable_sort(scans, {}, [](const ScanState* scan) {
        return RelationGetRelid(scan->ss_currentRelation);
    });
    for (ScanState* scan : scans) {
        Relation table = scan->ss_currentRelation;
        if (output_column(scan, 0) == 0 || table->rd_tableam != GetHeapamTableAmRoutine()) break;
        std::optional<pg::OpenRelation> index = best_index(
            index::covering_indexes(table, output_column(scan, 0)), output_column(scan, 1), metric);
        if (!index) break;
        const Conditions conditions =
            pg::call(conditions_of, scan, index->get(), started.hide_rows());
        Part& part = parts_.emplace_back(table, std::move(*index), parts_.size(), conditions);
        part.key = output_column(scan, 1);
        if (is_grouped_) part.group = output_column(scan, 2);
    }
    if (!scans.empty() && parts_.size() == scans.size() && scans.size() < pg::kMaxPartitions)
        return true;
    parts_.clear();
    scans_.reset();
    return false;
}

std::optional<Metric> Corpus::usual_metric() const {
    if (metrics_.empty() || std::ranges::count(metrics_, Metric::cosine) > 0) return Metric::cosine;
    if (std::ranges::count(metrics_, metrics_.front()) == std::ssize(metrics_)) {
        return metrics_.front();
    }
    return std::nullopt;
}

Metric Corpus::default_metric() const {
    if (const std::optional<Metric> metric = usual_metric()) return *metric;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat(pg::name_of(relation()), " has indexes for both l2 and ip"),
                 .hint = "Choose one with metric."});
}

// What an approximate search misses depends on the rows around, hidden ones too.
bool Corpus::can_approximate() const {
    if (!tables_.can_approximate() || (scans_ && scans_->hide_rows())) return false;
    return tables_.passing_share() >= kMinApproximateShare;
}

std::uint64_t Corpus::with_rejections(std::uint64_t rows) const {
    return tables_.first_hits(static_cast<double>(rows));
}

bool Corpus::needs_payloads() const {
    return unindexed_ || std::ranges::any_of(parts_, &Part::may_skip_heap);
}

void Corpus::expect_dimensions(std::uint32_t dimensions) {
    tables_.expect_dimensions(dimensions, GetActiveSnapshot());
    if (unindexed_) unindexed_->expect_dimensions(dimensions);
}

void Corpus::keep_rows() {
    if (unindexed_) unindexed_->keep();
}

std::optional<std::uint64_t> Corpus::rows() const {
    const std::optional<std::uint64_t> rows = unindexed_ ? unindexed_->kept_rows() : 0;
    return rows ? std::optional(*rows + tables_.rows()) : rows;
}

std::uint64_t Corpus::estimated_rows() const {
    return rows().value_or(named_.source.estimated_rows());
}

Hits Corpus::search(const Round& round, client::Activity& activity, client::JobRecord& record) {
    const IndexedTables::Load load{static_cast<double>(round.size()),
                                   static_cast<double>(round.spec.k), Costs::now()};
    if (!std::exchange(begun_, true)) {
        tables_.begin(load);
    } else {
        tables_.adapt(load, load.queries * load.k * rejected_ / (passed_ + 1));
    }
    passed_ = rejected_ = 0;

    Sources sources = tables_.sources(load);
    if (label_filter_) sources.filter = label_filter_;
    if (unindexed_) sources.others = [&](Scorer& scorer) { unindexed_->score(scorer); };
    if (scans_ && !sources.indexes.empty())
        record.scanned_index = RelationGetRelid(parts_.front().index.get());
    Round own = round;
    if (tables_.passing_share() < kMinApproximateShare) own.effort.reset();
    if (own.effort && tables_.hit_share() < 1) own.effort = approximate::before_filter(*own.effort);
    Hits hits = run_round(own, sources, activity, record);
    all_visible_ = tables_.review(hits, record);
    return hits;
}

Corpus::Resolved Corpus::resolve(const Hits& hits, std::size_t hit) {
    const std::uint64_t id = hits.rank(hit).id;
    auto* part = static_cast<Part*>(tables_.find(id));
    if (part == nullptr) {
        return {
            true, pg::read_payload(hits.payload(hit), named_.columns.label ? 1 : 0, key_storage_),
            is_grouped_ ? pg::read_payload(hits.payload(hit), 0, group_storage_) : std::nullopt};
    }
    if (part->key_position && all_visible_[hit])
        return {true, pg::read_payload(hits.payload(hit), *part->key_position, key_storage_)};
    // Rows that were scored directly would not have met the label's filter.
    const auto reject = [&] {
        if (!label_filter_) tables_.reject();
        ++rejected_;
        return Resolved();
    };
    if (!part->heap.fetch(pg::tid_of(id), GetActiveSnapshot())) return reject();
    pg::guard([&] { pgstat_count_heap_fetch(part->index.get()); });

    ScanState* scan = part->filter.conditions().node;
    if (scan != nullptr) ResetExprContext(scan->ps.ps_ExprContext);
    if (!part->filter.passes(id & kRowIdMask, part->heap.row())) return reject();
    ++passed_;
    if (scan == nullptr || (part->key != 0 && (part->group != 0 || !is_grouped_)))
        return {true, part->heap.value(part->key),
                is_grouped_ ? part->heap.value(part->group) : std::nullopt};
    scan->ps.ps_ExprContext->ecxt_scantuple = part->heap.row();
    const TupleTableSlot* outputs = pg::call(ExecProject, scan->ps.ps_ProjInfo);
    const auto output = [&](int place) {
        return outputs->tts_isnull[place] ? std::nullopt : pg::Value(outputs->tts_values[place]);
    };
    return {true, output(1), is_grouped_ ? output(2) : std::nullopt};
}

}  // namespace quarry::search
