#include "extension/search/table_filter.h"

#include "extension/pg/memory.h"
#include "extension/pg/nodes.h"
#include "extension/search/candidates.h"
#include "extension/search/costs.h"

extern "C" {
#include <catalog/pg_proc.h>
#include <executor/executor.h>
#include <nodes/makefuncs.h>
#include <optimizer/optimizer.h>
#include <storage/bufmgr.h>
#include <utils/lsyscache.h>
#include <utils/snapmgr.h>
}

namespace quarry::search {
namespace {

using pg::as;

// Whether a subquery depends on more than the row that it is given.
bool has_outer_parameters(const SubPlan* subquery, const EState* state) {
    const Bitmapset* used =
        as<Plan>(list_nth(state->es_plannedstmt->subplans, subquery->plan_id - 1))->extParam;
    for (int id = -1; (id = bms_next_member(used, id)) >= 0;) {
        if (!list_member_int(subquery->parParam, id)) return true;
    }
    return false;
}

bool suits_workers(List* conditions) {
    return !contain_volatile_functions(as<Node>(conditions)) &&
           !pg::any_node(conditions, [&](Node* node) {
               return IsA(node, SubPlan) || IsA(node, CoerceToDomain) ||
                      pg::calls_leader_only(node);
           });
}

// With the values of their parameters, which a worker has no other way to learn.
List* for_workers(List* conditions, PlanState* node) {
    return as<List>(pg::replace_nodes(conditions, [&](Node* own) -> Node* {
        if (!IsA(own, Param)) return nullptr;
        const auto* parameter = as<Param>(own);
        bool null = false;
        const Datum value =
            ExecEvalExpr(ExecInitExpr(as<Expr>(own), node), node->ps_ExprContext, &null);
        int16 length = 0;
        bool by_value = false;
        get_typlenbyval(parameter->paramtype, &length, &by_value);
        return as<Node>(makeConst(parameter->paramtype, parameter->paramtypmod,
                                  parameter->paramcollid, length, value, null, by_value));
    }));
}

bool reads_column(List* conditions, AttrNumber column) {
    return std::ranges::any_of(pg::items<Node>(conditions), [&](Node* clause) {
        return !(IsA(clause, NullTest) && IsA(as<NullTest>(clause)->arg, Var)) &&
               pg::any_node(clause, [&](Node* node) {
                   return IsA(node, Var) && as<Var>(node)->varattno == column;
               });
    });
}

// A subquery counts as many.
double operators_in(List* conditions) {
    double count = 0;
    pg::any_node(conditions, [&](Node* node) {
        count += IsA(node, SubPlan) ? 10 : 0;
        return pg::calls_function(node, [&](Oid function) {
            count += function < FirstNormalObjectId ? 1 : 10;
            return false;
        });
    });
    return count;
}

// Keeps some pages ahead of a pass over a set of rows, so that the waits for them overlap: for the
// disk, or else for memory.
class Prefetcher {
public:
    Prefetcher(Relation table, const IdSet& ids) : table_(table), ids_(ids), ahead_(ids.next(0)) {
        for (int page = 0; page < kPages; ++page) advance();
    }

    void reach(std::uint64_t id) {
        if (std::exchange(block_, id >> 16) != id >> 16) advance();
    }

private:
    static constexpr int kPages = 16;

    // The buffer is not pinned, which a mere hint does not need.
    void advance() {
        if (!ahead_) return;
        const auto block = static_cast<BlockNumber>(*ahead_ >> 16);
        const Buffer buffer = pg::call(PrefetchBuffer, table_, MAIN_FORKNUM, block).recent_buffer;
        if (buffer > 0) __builtin_prefetch(BufferGetBlock(buffer));
        ahead_ = ids_.next((std::uint64_t{block} + 1) << 16);
    }

    Relation table_;
    const IdSet& ids_;
    std::optional<std::uint64_t> ahead_;
    std::uint64_t block_ = UINT64_MAX;
};

}  // namespace

TableFilter::TableFilter(pg::HeapFetcher& heap, Relation table, Relation index,
                         const Conditions& conditions)
    : heap_(heap),
      table_(table),
      vector_column_(index->rd_index->indkey.values[0]),
      conditions_(conditions),
      pushdown_(conditions.pushed,
                IncludedColumns::of(
                    conditions.node != nullptr ? as<Scan>(conditions.node->ps.plan)->scanrelid : 0,
                    index),
                as<PlanState>(conditions.node)) {
    if (conditions.all != NIL) {
        List* parameters = NIL;
        List* outputs = NIL;  // of subqueries, which set these parameters themselves
        pg::guard([&] {
            is_volatile_ = is_opaque_ = contain_volatile_functions(as<Node>(conditions.all));
            pg::any_node(conditions.all, [&](Node* node) {
                if (IsA(node, SubPlan)) {
                    is_opaque_ |=
                        has_outer_parameters(as<SubPlan>(node), conditions.node->ps.state);
                    outputs = list_concat(outputs, as<SubPlan>(node)->paramIds);
                }
                if (IsA(node, Param) && as<Param>(node)->paramkind == PARAM_EXEC &&
                    !list_member_int(outputs, as<Param>(node)->paramid))
                    parameters = list_append_unique(parameters, node);
                return false;
            });
        });
        for (Param* own : pg::items<Param>(is_opaque_ ? NIL : parameters)) {
            parameters_.emplace_back(pg::call(ExecInitExpr, as<Expr>(own), &conditions.node->ps),
                                     pg::Storage::of(own->paramtype));
        }
        check_ = prepared(pg::call(list_concat_copy, conditions.pushed, conditions.residual));
    }
    reset();
}

ExprState* TableFilter::prepared(List* conditions) const {
    if (conditions == NIL) return nullptr;
    const pg::InContext query_memory(conditions_.node->ps.state->es_query_cxt);
    return pg::call(ExecInitQual, conditions, &conditions_.node->ps);
}

const Condition& TableFilter::pushed() {
    return pushed_ ? *pushed_ : pushed_.emplace(pushdown_.evaluate());
}

std::optional<std::string> TableFilter::signature() const {
    if (is_opaque_) return std::nullopt;
    std::string bytes;
    for (const auto& [state, storage] : parameters_) {
        ExprContext* context = conditions_.node->ps.ps_ExprContext;
        const pg::InContext row_memory(context->ecxt_per_tuple_memory);
        bool null = false;
        Datum value = pg::call(ExecEvalExpr, state, context, &null);
        const std::string_view own = null ? "" : storage.bytes_of(value);
        bytes.append(std::to_string(null ? -1 : std::ssize(own))).append(":").append(own);
    }
    return bytes;
}

void TableFilter::reset() {
    stage_ = Stage::open;
    ids_ = nullptr;
    pushed_.reset();
    bitmap_rows_ = conditions_.bitmap_rows;
    seen_ = {};
}

// Plain C.
bool TableFilter::holds(ExprState* conditions, TupleTableSlot* row) const {
    if (conditions == nullptr || conditions_.node == nullptr) return true;
    ExprContext* context = conditions_.node->ps.ps_ExprContext;
    context->ecxt_scantuple = row;
    return ExecQual(conditions, context);
}

bool TableFilter::passes(std::uint64_t id, TupleTableSlot* row) {
    if (stage_ == Stage::settled) return true;
    if (is_volatile_) seen_.add(id);
    return check_ == nullptr || pg::guard([&] { return holds(check_, row); });
}

void TableFilter::take(IdSet ids, Stage stage) {
    ids_ = std::make_shared<IdSet>(std::move(ids));
    stage_ = stage;
}

std::uint64_t TableFilter::try_btree(std::uint64_t most) {
    if (stage_ != Stage::open || !is_btree_scan(conditions_.bitmap)) return 0;
    if (std::optional<IdSet> ids = ids_in_btree(table_, conditions_.bitmap, most)) {
        take(std::move(*ids), Stage::indexed);
        return ids_->size();
    }
    bitmap_rows_ = std::max(bitmap_rows_, 2 * static_cast<double>(most));
    return most;
}

void TableFilter::use_indexes() {
    if (stage_ != Stage::open || conditions_.bitmap == nullptr) return;
    if (is_btree_scan(conditions_.bitmap)) {
        try_btree(UINT64_MAX);
    } else {
        take(ids_in_bitmap(table_, conditions_.bitmap), Stage::indexed);
    }
}

// Fetching most of a table's rows one by one takes longer than scanning it.
void TableFilter::settle(const std::function<void(std::uint64_t)>& visit) {
    if (stage_ == Stage::open && Costs::kFetch * bitmap_rows_ < scan_cost(NIL, 0)) use_indexes();
    if (stage_ == Stage::open ||
        (stage_ == Stage::indexed && !visit && narrowing_cost(0) > scan_cost(NIL, 0)))
        settle_by_scan(NIL);
    if (stage_ == Stage::settled && !visit) return;

    const bool settled = stage_ == Stage::settled;
    if (!settled && all_ == nullptr) all_ = prepared(conditions_.all);
    seen_.seal();
    IdSet passing;
    Prefetcher prefetcher(table_, *ids_);
    for (auto id = ids_->next(0); id; id = ids_->next(*id + 1)) {
        pg::check_interrupts();
        prefetcher.reach(*id);
        if ((!settled && seen_.contains(*id)) || !heap_.fetch(pg::tid_of(*id), GetActiveSnapshot()))
            continue;
        if (!settled && all_ != nullptr) {
            ResetExprContext(conditions_.node->ps.ps_ExprContext);
            if (!pg::guard([&] { return holds(all_, heap_.row()); })) continue;
        }
        if (!settled) passing.add(*id);
        if (visit) visit(*id);
    }
    passing.seal();
    if (!settled) take(std::move(passing), Stage::settled);
}

void TableFilter::settle_by_scan(List* more) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    List* conditions = pg::call(list_concat_copy, conditions_.all, more);
    source::TableScan scan{.table = RelationGetRelid(table_),
                           .temporary = RelationUsesLocalBuffers(table_)};
    scan.bytes =
        more != NIL
            ? pg::size_of(table_)
            : std::uint64_t{pg::call(RelationGetNumberOfBlocksInFork, table_, MAIN_FORKNUM)} *
                  BLCKSZ;
    seen_.seal();
    if (client::Workers::wanted(scan.bytes, scan.temporary) > 0 &&
        pg::call(suits_workers, conditions) &&
        (more != NIL || scan_cost(NIL, 0) > Costs::kWorkers)) {
        if (conditions != NIL)
            scan.conditions = pg::call(for_workers, conditions, &conditions_.node->ps);
    } else {
        if (all_ == nullptr) all_ = prepared(conditions_.all);
        scan.test = [this, further = prepared(more)](TupleTableSlot* row, std::uint64_t id) {
            if (conditions_.node != nullptr) ResetExprContext(conditions_.node->ps.ps_ExprContext);
            return !seen_.contains(id) && holds(all_, row) && holds(further, row);
        };
    }
    IdSet found = ids_in_heap(std::move(scan));
    if (seen_.size() > 0) {
        IdSet unseen;
        for (auto id = found.next(0); id; id = found.next(*id + 1)) {
            if (!seen_.contains(*id)) unseen.add(*id);
        }
        unseen.seal();
        found = std::move(unseen);
    }
    take(std::move(found), Stage::settled);
}

double TableFilter::scan_cost(List* more, double length) const {
    const double pages = pg::call(RelationGetNumberOfBlocksInFork, table_, MAIN_FORKNUM);
    const FormData_pg_class& known = *table_->rd_rel;
    const double rows = known.relpages > 0 && known.reltuples > 0
                            ? known.reltuples / known.relpages * pages
                            : 50 * pages;
    double cost = Costs::scan(pages, rows, pg::call(operators_in, conditions_.all));
    if (more != NIL || pg::call(reads_column, conditions_.all, vector_column_))
        cost += rows * (Costs::read(length) + Costs::score(length));
    const unsigned workers = client::Workers::wanted(static_cast<std::uint64_t>(pages) * BLCKSZ,
                                                     RelationUsesLocalBuffers(table_));
    if (workers == 0 || !pg::call(suits_workers, conditions_.all)) return cost;
    return std::min(cost, Costs::kWorkers + cost / (1 + workers));
}

double TableFilter::narrowing_cost(double length) const {
    if (stage_ == Stage::settled) return 0;
    if (stage_ == Stage::indexed) return Costs::kFetch * static_cast<double>(ids_->size());
    return conditions_.bitmap != nullptr ? 10 + Costs::kIndexEntry * bitmap_rows_
                                         : scan_cost(NIL, length);
}

}  // namespace quarry::search
