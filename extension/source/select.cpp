#include "extension/source/select.h"

#include "extension/pg/heap.h"
#include "extension/pg/nodes.h"
#include "extension/pg/query.h"

extern "C" {
#include <access/sysattr.h>
#include <catalog/heap.h>
#include <catalog/pg_proc.h>
#include <executor/executor.h>
#include <nodes/makefuncs.h>
#include <optimizer/clauses.h>
#include <optimizer/cost.h>
#include <parser/parse_relation.h>
#include <parser/parsetree.h>
#include <rewrite/rewriteHandler.h>
#include <tcop/tcopprot.h>
#include <utils/snapmgr.h>
}

namespace quarry::source {
namespace {

// A filter that an index serves is still left to a scan of the pages if it keeps this share of the
// rows. That does not depend on the workers, so neither does the order of ties.
constexpr double kScannedShare = 0.1;

// Built as a tree, so no name is ever looked up or quoted. System columns serve only to order ties,
// and need no privilege.
Query* build_query(const Select& select, std::span<const AttrNumber> columns) {
    ParseState* parse = make_parsestate(nullptr);
    const ParseNamespaceItem* item = addRangeTableEntryForRelation(
        parse, select.relation, AccessShareLock, nullptr, !select.as_partition, true);
    Query* query = makeNode(Query);
    query->commandType = CMD_SELECT;
    query->querySource = QSRC_ORIGINAL;
    query->canSetTag = true;
    for (AttrNumber position = 0; const AttrNumber column : columns) {
        const FormData_pg_attribute* attribute =
            column > 0 ? TupleDescAttr(select.relation->rd_att, column - 1)
                       : SystemAttributeDefinition(column);
        Var* var = makeVar(item->p_rtindex, column, attribute->atttypid, attribute->atttypmod,
                           attribute->attcollation, 0);
        if (column > 0) markVarForSelectPriv(parse, var);
        query->targetList = lappend(
            query->targetList,
            makeTargetEntry(&var->xpr, ++position, pstrdup(NameStr(attribute->attname)), false));
    }
    RangeTblRef* from = makeNode(RangeTblRef);
    from->rtindex = item->p_rtindex;
    query->jointree = makeFromExpr(lappend(NIL, from), nullptr);
    query->rtable = parse->p_rtable;
#if PG_VERSION_NUM >= 160000
    query->rteperminfos = parse->p_rteperminfos;
#endif
    return select.as_partition ? query : linitial_node(Query, QueryRewrite(query));
}

// Whether a test holds for a query, or for a view that it reads.
bool any_level(const Query* query, bool (*test)(const Query*)) {
    check_stack_depth();
    for (const RangeTblEntry* entry : pg::items<RangeTblEntry>(query->rtable)) {
        if (entry->rtekind == RTE_SUBQUERY && any_level(entry->subquery, test)) return true;
    }
    return test(query);
}

// An index scan may be all that a view's ORDER BY leaves in the plan.
bool is_ordered(const Query* query) {
    return any_level(query, [](const Query* own) { return own->sortClause != NIL; });
}

bool hides_rows(const Query* query) {
    return any_level(query, [](const Query* own) {
        return std::ranges::any_of(pg::items<RangeTblEntry>(own->rtable), [](const auto* entry) {
            return entry->security_barrier || entry->securityQuals != NIL;
        });
    });
}

// Any index that serves a condition then comes as a bitmap.
class WithoutIndexScans {
public:
    WithoutIndexScans() = default;
    WithoutIndexScans(const WithoutIndexScans&) = delete;
    WithoutIndexScans& operator=(const WithoutIndexScans&) = delete;
    ~WithoutIndexScans() { enable_indexscan = before_; }

private:
    bool before_ = std::exchange(enable_indexscan, false);
};

void waive_privileges(PlannedStmt* plan) {
    for (int i = 0; i < list_length(plan->rtable); ++i) {
#if PG_VERSION_NUM >= 160000
        list_nth_node(RangeTblEntry, plan->rtable, i)->perminfoindex = 0;
        plan->permInfos = NIL;
#else
        list_nth_node(RangeTblEntry, plan->rtable, i)->requiredPerms = 0;
#endif
    }
}

void check_privileges(const PlannedStmt* plan) {
#if PG_VERSION_NUM >= 160000
    ExecCheckPermissions(plan->rtable, plan->permInfos, true);
#else
    ExecCheckRTPerms(plan->rtable, true);
#endif
}

// The conditions that an index was to check. A partial index also implies some that an index scan
// no longer has.
std::optional<List*> index_conditions(const Plan* node) {
    if (IsA(node, BitmapHeapScan)) return pg::as<BitmapHeapScan>(node)->bitmapqualorig;
    const auto* scan = pg::as<IndexScan>(node);
    const pg::OpenRelation index(scan->indexid);
    if (pg::call(RelationGetIndexPredicate, index.get()) != NIL) return std::nullopt;
    return scan->indexqualorig;
}

// Returns whether the node is made of scans of heap tables.
bool add_scans(const PlannedStmt* plan, const Plan* node, std::vector<TableScan>& scans) {
    pg::call(check_stack_depth);
    if (IsA(node, Append)) {
        for (const Plan* child : pg::items<Plan>(pg::as<Append>(node)->appendplans)) {
            if (!add_scans(plan, child, scans)) return false;
        }
        return true;
    }
    const bool by_index = IsA(node, IndexScan) || IsA(node, BitmapHeapScan);
    if (!IsA(node, SeqScan) && !by_index) return false;
    const Index position = pg::as<Scan>(node)->scanrelid;
    const pg::OpenRelation table(rt_fetch(position, plan->rtable)->relid);
    if (table->rd_tableam != GetHeapamTableAmRoutine() || !RelationIsScannable(table.get()))
        return false;
    List* conditions = node->qual;
    if (by_index) {
        const std::optional<List*> more = index_conditions(node);
        if (!more || node->plan_rows < kScannedShare * std::max(table->rd_rel->reltuples, 1e4F))
            return false;
        conditions = pg::call(list_concat_copy, *more, conditions);
    }
    scans.push_back({.table = RelationGetRelid(table.get()),
                     .conditions = conditions,
                     .targets = node->targetlist,
                     .bytes = pg::size_of(table.get()),
                     .temporary = RelationUsesLocalBuffers(table.get())});
    return true;
}

Oid oid_of(const pg::OpenRelation& table) { return RelationGetRelid(table.get()); }

std::uint64_t id_base_of(const Select& select, Oid table) {
    const auto place =
        std::ranges::lower_bound(select.parts, table, {}, oid_of) - select.parts.begin();
    return select.id_base + (static_cast<std::uint64_t>(place) << pg::kTidBits);
}

bool has_tids(const Select& select) {
    return !select.parts.empty() && std::ranges::all_of(select.parts, [](const auto& table) {
        return RELKIND_HAS_STORAGE(table->rd_rel->relkind);
    });
}

}  // namespace

void TableScan::put(protocol::Writer& out) const {
    out.put(table).put(id_base).put(shared_at).put(as_indexed);
    for (List* list : {conditions, targets}) out.put_text(pg::call(nodeToString, list));
}

TableScan TableScan::get(protocol::Message& message) {
    TableScan scan{.table = message.get<Oid>()};
    scan.id_base = message.get<std::uint64_t>();
    scan.shared_at = message.get<std::size_t>();
    scan.as_indexed = message.get<bool>();
    for (List** list : {&scan.conditions, &scan.targets})
        *list = static_cast<List*>(pg::call(stringToNode, std::string(message.get_text()).c_str()));
    return scan;
}

std::optional<std::vector<TableScan>> table_scans(const Select& select) {
    const PlannedStmt* plan = pg::guard([&]() -> PlannedStmt* {
        Query* query = build_query(select, select.columns);
        if (query->hasSubLinks || is_ordered(query) ||
            max_parallel_hazard(query) != PROPARALLEL_SAFE)
            return nullptr;
        return pg_plan_query(query, pg::kQueryText, 0, nullptr);
    });
    std::vector<TableScan> scans;
    if (plan == nullptr || plan->subplans != NIL || plan->paramExecTypes != NIL ||
        plan->rowMarks != NIL || !add_scans(plan, plan->planTree, scans) ||
        scans.size() >= pg::kMaxPartitions) {
        return std::nullopt;
    }
    if (!select.as_partition) pg::call(check_privileges, plan);
    const bool numbered = has_tids(select);
    for (std::uint64_t place = 0; TableScan & scan : scans)
        scan.id_base = numbered ? id_base_of(select, scan.table) : place++ << pg::kTidBits;
    return scans;
}

StartedScans::StartedScans(const Select& select) {
    Query* query = pg::guard([&] { return build_query(select, select.columns); });
    if (pg::call(is_ordered, query)) return;
    hide_rows_ = pg::call(hides_rows, query);
    PlannedStmt* plan = [&] {
        const WithoutIndexScans bitmaps;
        return pg::call(pg_plan_query, query, pg::kQueryText, 0, nullptr);
    }();
    const auto is_scan = [](const Plan* node) {
        return IsA(node, SeqScan) || IsA(node, BitmapHeapScan);
    };
    const bool appends = IsA(plan->planTree, Append);
    if (plan->rowMarks != NIL ||
        !(appends ? std::ranges::all_of(
                        pg::items<Plan>(pg::as<Append>(plan->planTree)->appendplans), is_scan)
                  : is_scan(plan->planTree))) {
        return;
    }
    pg::guard([&] {
        query_ = CreateQueryDesc(plan, pg::kQueryText, GetActiveSnapshot(), InvalidSnapshot,
                                 None_Receiver, nullptr, nullptr, 0);
        ExecutorStart(query_, 0);
    });
    const auto* append = pg::as<AppendState>(query_->planstate);
    for (int i = 0; i < (appends ? append->as_nplans : 1); ++i)
        scans_.push_back(pg::as<ScanState>(appends ? append->appendplans[i] : query_->planstate));
}

StartedScans::~StartedScans() {
    if (query_ == nullptr) return;
    pg::release([&] {
        ExecutorFinish(query_);
        ExecutorEnd(query_);
        FreeQueryDesc(query_);
    });
}

void run_select(const Select& select, const std::function<void(const Row&)>& receive) {
    std::vector<AttrNumber> columns = select.columns;
    const std::size_t width = columns.size();
    const bool numbered = has_tids(select);
    if (numbered)
        columns.insert(columns.end(), {SelfItemPointerAttributeNumber, TableOidAttributeNumber});
    PlannedStmt* plan = pg::guard([&] {
        PlannedStmt* made = pg_plan_query(build_query(select, columns), pg::kQueryText,
                                          CURSOR_OPT_PARALLEL_OK, nullptr);
        if (select.as_partition) waive_privileges(made);
        return made;
    });
    std::uint64_t ordinal = select.id_base;
    pg::run_plan(plan, [&](std::span<const pg::Value> values) {
        if (!numbered) return receive({values, ordinal++});
        const auto* tid =
            reinterpret_cast<const ItemPointerData*>(DatumGetPointer(values[width].value_or(0)));
        const Oid table = DatumGetObjectId(values[width + 1].value_or(0));
        receive({values.first(width), id_base_of(select, table) + pg::id_of(*tid)});
    });
}

}  // namespace quarry::source
