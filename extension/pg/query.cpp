#include "extension/pg/query.h"

#include "extension/pg/memory.h"

extern "C" {
#include <catalog/pg_type.h>
#include <executor/executor.h>
#include <executor/spi.h>
#include <utils/snapmgr.h>
}

namespace quarry::pg {
namespace {

// One of quarry's own exceptions stops the executor in good order and is thrown again after it, so
// that a caller can still handle it.
class Receiver : public DestReceiver {
public:
    explicit Receiver(const Receive& receive)
        : DestReceiver{[](TupleTableSlot* slot, DestReceiver* self) {
                           slot_getallattrs(slot);
                           return entry([&] { return static_cast<Receiver*>(self)->take(slot); });
                       },
                       [](DestReceiver*, int, TupleDesc) {}, [](DestReceiver*) {},
                       [](DestReceiver*) {}, DestTuplestore},
          receive_(receive) {}

    void finish() const {
        if (failure_) std::rethrow_exception(failure_);
    }

private:
    bool take(const TupleTableSlot* slot) {
        values_.resize(slot->tts_nvalid);
        for (std::size_t i = 0; i < values_.size(); ++i)
            values_[i] = slot->tts_isnull[i] ? std::nullopt : Value(slot->tts_values[i]);
        try {
            const Scratch::Use use(row_memory_);
            if (receive_) receive_(values_);
        } catch (const Error&) {
            failure_ = std::current_exception();
        }
        return !failure_;
    }

    const Receive& receive_;
    std::vector<Value> values_;
    Scratch row_memory_;
    std::exception_ptr failure_;
};

// A policy may call quarry while one of these runs, so none is ever dropped. PostgreSQL plans it
// again after a change of its tables, their policies or the role.
std::map<std::string, SPIPlanPtr> kept_plans;

int execute_kept(SPIPlanPtr& plan, const char* query, Value text, SPIExecuteOptions& options) {
    if (plan == nullptr) {
        Oid type = TEXTOID;
        SPIPlanPtr made = SPI_prepare_cursor(query, 1, &type, CURSOR_OPT_GENERIC_PLAN);
        if (made == nullptr || SPI_keepplan(made) != 0) return SPI_ERROR_ARGUMENT;
        plan = made;
    }
    options.params = makeParamList(1);
    options.params->params[0] = {text.value_or(0), !text, PARAM_FLAG_CONST, TEXTOID};
    return SPI_execute_plan_extended(plan, &options);
}

}  // namespace

void run_query(const std::string& query, const Receive& receive, const QueryOptions& options) {
    Receiver receiver(receive);
    SPIPlanPtr* plan = options.parameter ? &kept_plans[query] : nullptr;
    guard([&] {
        SPIExecuteOptions how{};
        how.dest = &receiver;
        how.read_only = options.active_snapshot;
        SPI_connect();
        const int result = plan != nullptr
                               ? execute_kept(*plan, query.c_str(), *options.parameter, how)
                               : SPI_execute_extended(query.c_str(), &how);
        if (result < 0) elog(ERROR, "a query of quarry's failed");
        SPI_finish();
    });
    receiver.finish();
}

void run_plan(PlannedStmt* plan, const Receive& receive) {
    Receiver receiver(receive);
    guard([&] {
        QueryDesc* run = CreateQueryDesc(plan, kQueryText, GetActiveSnapshot(), InvalidSnapshot,
                                         &receiver, nullptr, nullptr, 0);
        ExecutorStart(run, 0);
#if PG_VERSION_NUM >= 180000
        ExecutorRun(run, ForwardScanDirection, 0);
#else
        ExecutorRun(run, ForwardScanDirection, 0, true);
#endif
        ExecutorFinish(run);
        ExecutorEnd(run);
        FreeQueryDesc(run);
    });
    receiver.finish();
}

std::optional<std::int64_t> ask(const std::string& query) {
    std::optional<std::int64_t> answer;
    run_query(query, [&](std::span<const Value> row) {
        if (const Value value = row[0]) answer = DatumGetInt64(*value);
    });
    return answer;
}

}  // namespace quarry::pg
