#include "extension/shards/calls.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "extension/pg/varlena.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <executor/execAsync.h>
#include <executor/executor.h>
#include <nodes/makefuncs.h>
#include <storage/latch.h>
#include <utils/lsyscache.h>
#include <utils/wait_event.h>
}

namespace quarry::shards {
namespace {

// A scan of no table in particular, as of a join that has been pushed down. The table in the range
// table only names the server. Raises PostgreSQL's errors.
Plan* plan_of(const Call& call, int fetch_rows, EState* state) {
    RangeTblEntry* table = makeNode(RangeTblEntry);
    table->rtekind = RTE_RELATION;
    table->relid = call.shard->table;
    table->relkind = RELKIND_FOREIGN_TABLE;
    table->rellockmode = AccessShareLock;
    state->es_range_table = lappend(state->es_range_table, table);
    const int position = list_length(state->es_range_table);
    state->es_range_table_size = position;

    ForeignScan* scan = makeNode(ForeignScan);
    scan->operation = CMD_SELECT;
    scan->fs_server = call.shard->server;
    scan->fs_relids = bms_make_singleton(position);
#if PG_VERSION_NUM >= 160000
    scan->fs_base_relids = scan->fs_relids;
#endif
    const auto column = [](Expr* value) {
        return lappend(NIL, makeTargetEntry(value, 1, nullptr, false));
    };
    scan->fdw_scan_tlist = column(&makeNullConst(TEXTOID, -1, InvalidOid)->xpr);
    scan->scan.plan.targetlist = column(&makeVar(INDEX_VAR, 1, TEXTOID, -1, InvalidOid, 0)->xpr);
    scan->scan.plan.async_capable = true;
    for (const auto& [type, value] : call.parameters) {
        scan->fdw_exprs =
            lappend(scan->fdw_exprs, makeConst(type, -1, InvalidOid, get_typlen(type),
                                               value.value_or(0), !value, get_typbyval(type)));
    }
    // postgres_fdw's FdwScanPrivateIndex: the query, the columns that it returns, the fetch size.
    scan->fdw_private = lappend(NIL, makeString(pstrdup(call.query.c_str())));
    scan->fdw_private = lappend(scan->fdw_private, lappend_int(NIL, 1));
    scan->fdw_private = lappend(scan->fdw_private, makeInteger(fetch_rows));
    return &scan->scan.plan;
}

bool lacks_quarry(const ErrorData& error) {
    return (error.sqlerrcode == ERRCODE_UNDEFINED_SCHEMA ||
            error.sqlerrcode == ERRCODE_UNDEFINED_FUNCTION ||
            error.sqlerrcode == ERRCODE_UNDEFINED_FILE) &&
           std::strstr(error.message, "quarry") != nullptr;
}

// Puts the shard's name before the message of the pending error, unless this session was cancelled.
void blame(const Shard& shard) noexcept {
    ErrorData& error = *pg::detail::pending_error;
    if (error.funcname != nullptr && std::strcmp(error.funcname, "ProcessInterrupts") == 0) return;
    const auto joined = [&](std::string_view first, std::string_view second, char* otherwise) {
        const std::size_t bytes = first.size() + second.size() + sizeof ": ";
        auto* text = static_cast<char*>(MemoryContextAllocExtended(
            error.assoc_context, bytes, MCXT_ALLOC_HUGE | MCXT_ALLOC_NO_OOM | MCXT_ALLOC_ZERO));
        if (text == nullptr) return otherwise;
        char* end = text + first.copy(text, first.size());
        if (!second.empty()) second.copy(stpcpy(end, ": "), second.size());
        return text;
    };
    if (lacks_quarry(error)) {
        error.hint =
            joined("Run CREATE EXTENSION quarry in that database, with the same version as here.",
                   "", error.hint);
    }
    error.message = joined(shard.subject, error.message, error.message);
}

using WaitSet = std::unique_ptr<WaitEventSet, decltype(&FreeWaitEventSet)>;

WaitSet new_wait_set(int events) {
#if PG_VERSION_NUM >= 170000
    ResourceOwner owner = nullptr;
#else
    MemoryContext owner = CurrentMemoryContext;
#endif
    return {pg::call(CreateWaitEventSet, owner, events), FreeWaitEventSet};
}

}  // namespace

// An answer is read from its request, so the Append's list of them is emptied.
template <typename Work>
void Calls::on(const Scan& scan, const Work& work) {
    try {
        pg::guard([&] {
            MemoryContext outer = MemoryContextSwitchTo(state_->es_query_cxt);
            work();
            append_->as_nasyncresults = 0;
            append_->as_nasyncremain = append_->as_nasyncplans;
            bms_free(std::exchange(append_->as_needrequest, nullptr));
            MemoryContextSwitchTo(outer);
        });
    } catch (const pg::ServerError&) {
        blame(*scan.shard);
        throw;
    }
}

// Taking a connection waits for what is running on it, so all are taken before anything starts.
Calls::Calls(std::span<const Call> calls, int fetch_rows) : state_(pg::call(CreateExecutorState)) {
    pg::guard([&] {
        MemoryContext outer = MemoryContextSwitchTo(state_->es_query_cxt);
        append_ = makeNode(AppendState);
        append_->as_nasyncplans = append_->as_nasyncremain = static_cast<int>(calls.size());
        append_->as_asyncresults =
            static_cast<TupleTableSlot**>(palloc0(calls.size() * sizeof(TupleTableSlot*)));
        MemoryContextSwitchTo(outer);
    });
    for (const Call& call : calls) {
        Scan& scan = scans_.emplace_back(call.shard);
        scan.sent_bytes = call.query.size();
        for (const auto& [type, value] : call.parameters) {
            if (value && type == TEXTOID) scan.sent_bytes += pg::detoasted_bytes(*value).size();
        }
        on(scan, [&] {
            scan.request = static_cast<AsyncRequest*>(palloc0(sizeof(AsyncRequest)));
            scan.request->requestor = &append_->ps;
            scan.request->requestee = ExecInitNode(plan_of(call, fetch_rows, state_), state_, 0);
        });
    }
    for (const Scan& scan : scans_) on(scan, [&] { ExecAsyncRequest(scan.request); });
}

// postgres_fdw counts the events, and expects the latch to be added last.
void Calls::wait_once(const Scan& wanted) {
    std::vector<WaitEvent> events(scans_.size() + 2);
    const int most = static_cast<int>(events.size());
    const WaitSet set = new_wait_set(most);
    append_->as_eventset = set.get();
    pg::call(AddWaitEventToSet, set.get(), uint32{WL_EXIT_ON_PM_DEATH}, PGINVALID_SOCKET, nullptr,
             nullptr);
    for (const Scan& scan : scans_) {
        if (scan.request->callback_pending) on(scan, [&] { ExecAsyncConfigureWait(scan.request); });
    }
    if (wanted.request->request_complete || GetNumRegisteredWaitEvents(set.get()) == 1) return;
    events.resize(pg::guard([&] {
        AddWaitEventToSet(set.get(), WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, nullptr);
        const int count = WaitEventSetWait(set.get(), -1, events.data(), most, PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        return count;
    }));
    pg::check_interrupts();
    for (const Scan& scan : scans_) {
        if (!scan.request->callback_pending ||
            std::ranges::count(events, scan.request, &WaitEvent::user_data) == 0)
            continue;
        scan.request->callback_pending = false;
        on(scan, [&] { ExecAsyncNotify(scan.request); });
    }
}

pg::Value Calls::next(std::size_t call) {
    Scan& scan = scans_.at(call);
    if (std::exchange(scan.taken, true)) on(scan, [&] { ExecAsyncRequest(scan.request); });
    while (!scan.request->request_complete) {
        pg::check_interrupts();
        wait_once(scan);
    }
    TupleTableSlot* row = scan.request->result;
    if (TupIsNull(row)) return std::nullopt;
    bool null = false;
    const Datum text = pg::call(slot_getattr, row, 1, &null);
    if (null) return std::nullopt;
    scan.received_bytes += pg::detoasted_bytes(text).size();
    return text;
}

void Calls::close() {
    for (const Scan& scan : scans_) {
        on(scan, [&] { ExecEndNode(scan.request->requestee); });
        pg::guard([&] {
            ereport(DEBUG1, errmsg_internal(
                                "%s: sent " UINT64_FORMAT " bytes, received " UINT64_FORMAT,
                                scan.shard->subject.c_str(), scan.sent_bytes, scan.received_bytes));
        });
    }
    scans_.clear();
    pg::guard([&] {
        ExecResetTupleTable(state_->es_tupleTable, false);
        FreeExecutorState(std::exchange(state_, nullptr));
    });
}

}  // namespace quarry::shards
