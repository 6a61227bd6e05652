#include "extension/pg/select.h"

#include <vector>

#include "extension/pg/memory.h"

extern "C" {
#include <catalog/heap.h>
#include <executor/executor.h>
#include <nodes/makefuncs.h>
#include <parser/parse_relation.h>
#include <rewrite/rewriteHandler.h>
#include <tcop/tcopprot.h>
#include <utils/snapmgr.h>
}

namespace quarry::pg {
namespace {

constexpr const char* kQueryText = "/* quarry reads a relation */";

// Built as a tree, so no name is ever looked up or quoted.
Query* build_query(const Select& select) {
    ParseState* parse = make_parsestate(nullptr);
    const ParseNamespaceItem* item = addRangeTableEntryForRelation(
        parse, select.relation, AccessShareLock, nullptr, !select.as_partition, true);
    Query* query = makeNode(Query);
    query->commandType = CMD_SELECT;
    query->querySource = QSRC_ORIGINAL;
    query->canSetTag = true;
    for (AttrNumber position = 0; const AttrNumber column : select.columns) {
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
    return query;
}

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

void execute(const Select& select, DestReceiver* receiver) {
    Query* query = build_query(select);
    if (!select.as_partition) query = linitial_node(Query, QueryRewrite(query));
    PlannedStmt* plan = pg_plan_query(query, kQueryText, CURSOR_OPT_PARALLEL_OK, nullptr);
    if (select.as_partition) waive_privileges(plan);

    QueryDesc* run = CreateQueryDesc(plan, kQueryText, GetActiveSnapshot(), InvalidSnapshot,
                                     receiver, nullptr, nullptr, 0);
    ExecutorStart(run, 0);
#if PG_VERSION_NUM >= 180000
    ExecutorRun(run, ForwardScanDirection, 0);
#else
    ExecutorRun(run, ForwardScanDirection, 0, true);
#endif
    ExecutorFinish(run);
    ExecutorEnd(run);
    FreeQueryDesc(run);
}

struct Receiver : DestReceiver {
    const std::function<void(std::span<const Value>)>& receive;
    std::vector<Value> values;
    Scratch row_memory = {};
    std::exception_ptr failure = nullptr;

    // One of quarry's own exceptions stops the executor in good order and is thrown again after it,
    // so that a caller can still handle it.
    bool take(TupleTableSlot* slot) {
        call(slot_getallattrs, slot);
        for (std::size_t i = 0; i < values.size(); ++i) {
            values[i] = slot->tts_isnull[i] ? std::nullopt : Value(slot->tts_values[i]);
        }
        try {
            const Scratch::Use use(row_memory);
            receive(values);
        } catch (const Error&) {
            failure = std::current_exception();
        }
        return !failure;
    }
};

}  // namespace

void run_select(const Select& select, const std::function<void(std::span<const Value>)>& receive) {
    const Scratch plan_memory;
    const Scratch::Use use(plan_memory);
    const DestReceiver callbacks{
        [](TupleTableSlot* slot, DestReceiver* self) {
            return entry([&] { return static_cast<Receiver*>(self)->take(slot); });
        },
        [](DestReceiver*, int, TupleDesc) {}, [](DestReceiver*) {}, [](DestReceiver*) {}, DestNone};
    Receiver receiver{callbacks, receive, std::vector<Value>(select.columns.size())};
    guard([&] { execute(select, &receiver); });
    if (receiver.failure) std::rethrow_exception(receiver.failure);
}

}  // namespace quarry::pg
