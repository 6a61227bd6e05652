#include "extension/planner/table_node.h"

#include "extension/planner/custom_node.h"
#include "extension/storage/catalog.h"
#include "extension/storage/tuple.h"

extern "C" {
#include <optimizer/clauses.h>
#include <optimizer/optimizer.h>
}

namespace quarry::planner {

using pg::as;
using search::ScanRequest;

TableNode::TableNode(CustomScanState* node, int flags)
    : node_(node),
      context_(node->ss.ps.ps_ExprContext),
      plan_(ScanPlan::of(node->ss.ps.plan)),
      call_(Arithmetic(plan_.score).call()) {
    conditions_.bitmap = start_child(node, flags);
    pg::guard([&] { prepare(); });
    for (int i = 0; const ScanPlan::BoundKind kind : plan_.bound_kinds) {
        auto* limit = as<Expr>(list_nth(plan_.bound_limits, i));
        limits_.push_back({Arithmetic(as<Node>(list_nth(plan_.bound_scores, i++))), kind,
                           pg::call(ExecInitExpr, limit, &node->ss.ps),
                           pg::call(exprType, as<Node>(limit)) == FLOAT4OID});
    }
}

// Plain C. The executor has prepared its expressions for a slot of another kind.
void TableNode::prepare() {
    PlanState* state = &node_->ss.ps;
    Relation table = node_->ss.ss_currentRelation;
    ExecInitScanTupleSlot(state->state, &node_->ss, RelationGetDescr(table),
                          table_slot_callbacks(table));
    state->subPlan = NIL;
    state->qual = nullptr;

    int residuals = 0;
    int others = 0;
    for (const Role role : plan_.roles) {
        void* clause = role == Role::residual ? list_nth(state->plan->qual, residuals++)
                                              : list_nth(plan_.others, others++);
        List*& list = role == Role::bound ? bounds_ : conditions_.all;
        list = lappend(list, clause);
        if (role == Role::pushed) conditions_.pushed = lappend(conditions_.pushed, clause);
    }
    conditions_.node = &node_->ss;
    conditions_.residual = state->plan->qual;
    conditions_.must_come_first = plan_.settings.hides_rows && conditions_.residual != NIL;
    conditions_.hide_rows = plan_.settings.hides_rows;
    conditions_.rows = plan_.settings.rows;
    if (conditions_.bitmap != nullptr)
        conditions_.bitmap_rows = conditions_.bitmap->plan->plan_rows;

    List* targets = with_known_value(state->plan->targetlist);
    List* bounds = with_known_value(bounds_);
    outputs_ = list_concat_copy(targets, bounds);
    state->ps_ProjInfo = ExecBuildProjectionInfo(targets, context_, state->ps_ResultTupleSlot,
                                                 state, RelationGetDescr(table));
    all_state_ = ExecInitQual(conditions_.all, state);
    bounds_state_ = ExecInitQual(bounds, state);
    call_state_ = ExecInitExpr(as<Expr>(call_), state);
    query_ = ExecInitExpr(as<Expr>(plan_.query), state);
    offset_ = ExecInitExpr(as<Expr>(plan_.offset), state);
    count_ = ExecInitExpr(as<Expr>(plan_.count), state);
}

// The search has computed the call already. The stand-in for a domain's value is one that the
// executor takes from the expression context.
List* TableNode::with_known_value(List* expressions) const {
    return as<List>(pg::replace_nodes(expressions, [&](Node* node) -> Node* {
        if (IsA(node, SubPlan)) return node;
        if (!equal(node, call_)) return nullptr;
        CoerceToDomainValue* value = makeNode(CoerceToDomainValue);
        value->typeId = FLOAT8OID;
        value->typeMod = -1;
        return as<Node>(value);
    }));
}

TableNode::Table::Table(TableNode& node, std::uint64_t number)
    : ScannedTable(node.node_->ss.ss_currentRelation, pg::OpenRelation(node.plan_.settings.index),
                   number, node.conditions_),
      node_(node) {
    bounds = node.bounds_;
    shows_value = pg::guard([&] {
        return pg::any_node(node.node_->ss.ps.plan->targetlist,
                            [&](Node* own) { return equal(own, node.call_); });
    });
}

void TableNode::Table::begin_row() { ResetExprContext(node_.context_); }

search::ScannedTable& TableNode::open(std::uint64_t number) {
    if (table_) return *table_;
    const pg::InContext query_memory(node_->ss.ps.state->es_query_cxt);
    return table_.emplace(*this, number);
}

void TableNode::close() {
    pg::call(ExecClearTuple, node_->ss.ss_ScanTupleSlot);
    table_.reset();
    if (conditions_.bitmap != nullptr) pg::call(ExecEndNode, conditions_.bitmap);
}

std::optional<std::string> TableNode::bind() {
    ResetExprContext(context_);
    search::TableFilter& filter = opened()->filter;
    std::optional<std::string> signature = filter.signature();
    if (!signature || signature != signature_) filter.reset();
    return signature_ = std::move(signature);
}

pg::Value TableNode::evaluate(ExprState* expression) const {
    if (expression == nullptr) return std::nullopt;
    bool null = false;
    const Datum value = pg::call(ExecEvalExprSwitchContext, expression, context_, &null);
    return null ? std::nullopt : pg::Value(value);
}

ScanRequest TableNode::request() {
    const ScanPlan::Settings& settings = plan_.settings;
    Relation index = opened()->index.get();
    ScanRequest request;
    if (const pg::Value value = evaluate(query_)) {
        const pg::InContext row_memory(context_->ecxt_per_tuple_memory);
        const Vector query = index::read_value(index, *value);
        request.query.assign(query.begin(), query.end());
    }
    request.metric = index::metric_of(index);
    request.form = settings.form;
    request.is_ordered = settings.is_ordered;

    // In SQL, NaN is greater than any number.
    const bool passes_nan = !limits_.empty() && std::ranges::none_of(limits_, [](const Limit& own) {
        return own.kind.rises;
    });
    if (passes_nan) request.nans = search::NanOrder::last_past_bound;
    if (settings.descends) request.nans = search::NanOrder::first;
    if (settings.nulls_first) request.nulls = ScanRequest::Nulls::first;
    if (!settings.wants_nulls || !limits_.empty()) request.nulls = ScanRequest::Nulls::none;

    const auto number = [&](ExprState* expression) {
        return static_cast<std::uint64_t>(
            std::max<int64>(DatumGetInt64(evaluate(expression).value_or(0)), 0));
    };
    if (evaluate(count_)) {
        request.accuracy = settings.accuracy;
        request.offset = number(offset_);
        request.count = number(count_);
    }
    return request;
}

bool TableNode::widen(ScanRequest& request, const search::BestValue& best, bool is_first) {
    std::optional<double> own;
    for (const Limit& limit : limits_) {
        const pg::Value value = evaluate(limit.value);
        if (!value) return false;
        const double edge = limit.is_float4 ? DatumGetFloat4(*value) : DatumGetFloat8(*value);
        const std::optional<double> distance = farthest([&](double at) {
            const double score = limit.score(best.at(at, limit.kind.form));
            return !(limit.kind.rises ? score > edge : score < edge);
        });
        if (distance) own = std::min(own.value_or(HUGE_VAL), *distance);
    }
    if (is_first || !own || (request.max_distance && *own > *request.max_distance))
        request.max_distance = own;
    return true;
}

void TableNode::allow_index_only() {
    search::ScannedTable& table = *opened();
    const auto columns = search::IncludedColumns::of(0, table.index.get()).columns;
    const bool needs_heap = pg::guard([&] {
        return pg::any_node(outputs_, [&](Node* node) {
            return IsA(node, Var) && std::ranges::count(columns, as<Var>(node)->varattno) == 0;
        });
    });
    table.may_skip_heap = !needs_heap && conditions_.residual == NIL &&
                          plan_.settings.form != Form::similarity &&
                          !index::holds_pgvectors(table.index.get());
}

// The value of an InitPlan may depend on the outer row, and is not computed again until the loop
// gets to that row.
bool TableNode::can_prefetch() const {
    const EState* state = node_->ss.ps.state;
    const auto is_stale = [&](Node* node) {
        if (!IsA(node, Param) || as<Param>(node)->paramkind != PARAM_EXEC)
            return IsA(node, SubPlan);
        return std::ranges::any_of(
            pg::items<PlanState>(state->es_subplanstates), [](const PlanState* subquery) {
                return subquery != nullptr && !bms_is_empty(subquery->plan->extParam);
            });
    };
    return pg::guard([&] {
        return !pg::any_node(as<CustomScan>(node_->ss.ps.plan)->custom_exprs, is_stale) &&
               !pg::any_node(conditions_.residual, is_stale);
    });
}

std::optional<double> TableNode::measure(TupleTableSlot* row) const {
    context_->ecxt_scantuple = row;
    const pg::Value value = evaluate(call_state_);
    return value ? std::optional(DatumGetFloat8(*value)) : std::nullopt;
}

void TableNode::set_value(std::optional<double> value) const {
    context_->domainValue_datum = Float8GetDatum(value.value_or(0));
    context_->domainValue_isNull = !value;
}

bool TableNode::is_within_bounds(std::optional<double> value, TupleTableSlot* row) const {
    set_value(value);
    context_->ecxt_scantuple = row;
    return bounds_state_ == nullptr || pg::call(ExecQual, bounds_state_, context_);
}

TupleTableSlot* TableNode::project() {
    context_->ecxt_scantuple = node_->ss.ss_ScanTupleSlot;
    return pg::call(ExecProject, node_->ss.ps.ps_ProjInfo);
}

bool TableNode::recheck(TupleTableSlot* row) {
    context_->ecxt_scantuple = row;
    return pg::call(ExecQual, all_state_, context_) && is_within_bounds(measure(row), row);
}

}  // namespace quarry::planner
