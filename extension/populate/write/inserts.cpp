// Writes generated rows through the executor, as logical replication does.
#include <set>

#include "extension/pg/subtransaction.h"
#include "extension/populate/write/loaders.h"

extern "C" {
#include <access/tupconvert.h>
#include <access/xact.h>
#include <commands/trigger.h>
#include <executor/execPartition.h>
#include <executor/executor.h>
#include <optimizer/optimizer.h>
}

namespace quarry::populate {
namespace {

// Only a key that a partition has for itself can bring a table with foreign partitions here.
void require_stored(Relation partition) {
    if (partition->rd_rel->relkind == RELKIND_RELATION) return;
    throw Error(sqlstate::feature_not_supported,
                {.message = concat("cannot fill the foreign partition ", pg::name_of(partition),
                                   " within a cycle of foreign keys"),
                 .hint = "Fill its table by itself, with quarry.populate."});
}

class Inserter {
public:
    Inserter(const Target& target, Statement& statement, const ForeignChecks& checks)
        : target_(target), statement_(statement), checks_(checks), state_(statement.state()) {
        for (const TargetColumn& column : target.columns) {
            const bool defaulted = !column.supplied() && !column.computed;
            defaults_.push_back(defaulted ? pg::call(ExecPrepareExpr, column.default_value, state_)
                                          : nullptr);
        }
        row_ = pg::call(ExecInitExtraTupleSlot, state_, target.relation()->rd_att, &TTSOpsVirtual);
    }

    // Returns whether no trigger dropped it. Raises PostgreSQL's errors.
    bool insert(std::span<const generate::Datums> block, std::size_t number) {
        CHECK_FOR_INTERRUPTS();
        ResetPerTupleExprContext(state_);
        form(block, number);
        ResultRelInfo* result = statement_.result();
        TupleTableSlot* row = row_;
        if (target_.partitioned()) {
            result = statement_.partition_for(row);
            require_stored(result->ri_RelationDesc);
#if PG_VERSION_NUM >= 160000
            const TupleConversionMap* map = ExecGetRootToChildMap(result, state_);
#else
            const TupleConversionMap* map = result->ri_RootToPartitionMap;
#endif
            if (map != nullptr)
                row = execute_attr_map_slot(map->attrMap, row, result->ri_PartitionTupleSlot);
        }
        // A result has its own copy of the table's triggers.
        if (prepared_.insert(result).second) {
            for (Trigger& trigger : triggers_of(result->ri_TrigDesc)) {
                if (checks_.replaces(trigger)) trigger.tgenabled = TRIGGER_DISABLED;
            }
        }
        ItemPointerSetInvalid(&row->tts_tid);
        row->tts_tableOid = RelationGetRelid(result->ri_RelationDesc);
        ExecSimpleRelationInsert(result, state_, row);
        return ItemPointerIsValid(&row->tts_tid);
    }

private:
    void form(std::span<const generate::Datums> block, std::size_t number) {
        ExecStoreAllNullTuple(row_);
        auto supplied = block.begin();
        for (std::size_t i = 0; const TargetColumn& column : target_.columns) {
            Datum& value = row_->tts_values[column.number - 1];
            bool& null = row_->tts_isnull[column.number - 1];
            if (ExprState* default_value = defaults_[i++]) {
                value =
                    ExecEvalExprSwitchContext(default_value, GetPerTupleExprContext(state_), &null);
            } else if (column.supplied()) {
                null = supplied->is_null(number);
                value = supplied++->values[number];
            }
        }
    }

    const Target& target_;
    Statement& statement_;
    const ForeignChecks& checks_;
    EState* state_;
    std::vector<ExprState*> defaults_;
    TupleTableSlot* row_ = nullptr;
    std::set<const ResultRelInfo*> prepared_;
};

}  // namespace

Statement::Statement(const ParseState& checked) : state_(pg::call(CreateExecutorState)) {
    pg::guard([&] {
#if PG_VERSION_NUM >= 180000
        ExecInitRangeTable(state_, checked.p_rtable, checked.p_rteperminfos, bms_make_singleton(1));
#elif PG_VERSION_NUM >= 160000
        ExecInitRangeTable(state_, checked.p_rtable, checked.p_rteperminfos);
#else
        ExecInitRangeTable(state_, checked.p_rtable);
#endif
        result_ = makeNode(ResultRelInfo);
        ExecInitResultRelation(state_, result_, 1);
        AfterTriggerBeginQuery();
        ExecBSInsertTriggers(state_, result_);
    });
}

ResultRelInfo* Statement::partition_for(TupleTableSlot* row) {
    if (routing_ == nullptr) {
        modify_ = makeNode(ModifyTableState);
        modify_->ps.state = state_;
        modify_->operation = CMD_INSERT;
        modify_->mt_nrels = 1;
        modify_->resultRelInfo = modify_->rootResultRelInfo = result_;
        routing_ = ExecSetupPartitionTupleRouting(state_, result_->ri_RelationDesc);
    }
    return ExecFindPartition(modify_, result_, routing_, row, state_);
}

void Statement::end() {
    pg::guard([&] {
        ExecASInsertTriggers(state_, result_, nullptr);
        AfterTriggerEndQuery(state_);
        ExecResetTupleTable(state_->es_tupleTable, false);
        if (routing_ != nullptr) ExecCleanupTupleRouting(modify_, routing_);
        ExecCloseResultRelations(state_);
        ExecCloseRangeTableRelations(state_);
        FreeExecutorState(state_);
    });
}

std::uint64_t insert_accepted_rows(const Job& job, const ParseState& checked) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    const ForeignChecks checks(job, Locking::never);
    Rows rows(job, Purpose::writing);
    const pg::Scratch row_memory;
    std::uint64_t written = 0;
    for (std::size_t tried = 0; const std::size_t count = rows.next();) {
        for (std::size_t number = 0; number < count; ++number) {
            if (written == 0 && tried++ == 100) return 0;
            const pg::Scratch::Use inside(row_memory);
            bool kept = false;
            const ErrorData* error = pg::attempt([&] {
                Statement statement(checked);
                pg::call(ExecOpenIndices, statement.result(), false);
                Inserter inserter(job.target, statement, checks);
                kept = pg::guard([&] { return inserter.insert(rows.columns(), number); });
                statement.end();
                pg::call(CommandCounterIncrement);
            });
            written += error == nullptr && kept ? 1 : 0;
        }
    }
    job.sequences->finish(job.target);
    return written;
}

std::uint64_t insert_rows(const Target& target, Statement& statement, const ForeignChecks& checks,
                          Rows& rows) {
    Inserter inserter(target, statement, checks);
    std::uint64_t written = 0;
    while (const std::size_t count = rows.next()) {
        pg::guard([&] {
            for (std::size_t number = 0; number < count; ++number)
                written += inserter.insert(rows.columns(), number);
        });
    }
    return written;
}

}  // namespace quarry::populate
