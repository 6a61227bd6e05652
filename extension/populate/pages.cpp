// Writes generated rows as whole heap pages, and does for them all else that COPY would.
#include "extension/pg/nodes.h"
#include "extension/populate/loaders.h"
#include "extension/populate/tuples.h"

extern "C" {
#include <access/tableam.h>
#include <access/xlog.h>
#include <catalog/catalog.h>
#include <catalog/pg_proc_d.h>
#include <catalog/pg_trigger.h>
#include <executor/executor.h>
#include <executor/nodeModifyTable.h>
#include <optimizer/optimizer.h>
#include <utils/datum.h>
#include <utils/lsyscache.h>
}

namespace quarry::populate {
namespace {

using generate::Datums;

// Such a function may read the table, and must then see each row before its own.
bool calls_users_volatile(Expr* expression) {
    const auto is_such = [](Oid function) {
        return function >= FirstNormalObjectId && func_volatile(function) == PROVOLATILE_VOLATILE;
    };
    return pg::any_node(expression, [&](Node* node) { return pg::calls_function(node, is_such); });
}

// Completes generated rows, and hands them on to be stored. But for the constructor, every method
// raises PostgreSQL's errors.
class Loader {
public:
    Loader(const Target& target, std::size_t most_rows, EState* state, ResultRelInfo* result)
        : target_(target),
          supplied_(target.supplied()),
          table_(target.relation()),
          layout_(table_->rd_att),
          state_(state),
          result_(result),
          heap_(table_, result->ri_NumIndices > 0 ? [this](HeapTuple tuple) { index(tuple); }
                                                  : std::function<void(HeapTuple)>()),
          tuples_(table_, heap_, most_rows),
          columns_(layout_->natts),
          others_(layout_->natts) {
        pg::guard([&] { prepare(most_rows); });
    }

    void add(std::span<const Datums> block, std::size_t rows) {
        bool complete = !computes_ && !checks_;
        for (std::size_t i = 0; const TargetColumn* column : supplied_) {
            complete &= !(TupleDescAttr(layout_, column->number - 1)->attnotnull &&
                          block[i].has_nulls(rows));
            ++i;
        }
        for (std::size_t done = 0; done < rows;) {
            MemoryContextReset(run_memory_);
            MemoryContext outer = MemoryContextSwitchTo(run_memory_);
            for (std::size_t i = 0; const TargetColumn* column : supplied_) {
                columns_[column->number - 1] = block[i++].from(done);
            }
            const std::size_t run = complete ? rows : complete_rows(rows - done);
            tuples_.add(columns_, run);
            MemoryContextSwitchTo(outer);
            done += run;
        }
    }

    void finish() { heap_.finish(); }

private:
    // An attribute that is not generated here. One that is dropped or virtual stays NULL.
    struct Other {
        Datum* values = nullptr;
        bool* nulls = nullptr;
        ExprState* default_value = nullptr;
    };

    void prepare(std::size_t most_rows) {
        row_ = ExecInitExtraTupleSlot(state_, layout_, &TTSOpsVirtual);
        written_ = ExecInitExtraTupleSlot(state_, layout_, &TTSOpsHeapTuple);
        run_memory_ =
            AllocSetContextCreate(state_->es_query_cxt, "quarry rows", ALLOCSET_DEFAULT_SIZES);
        MemoryContext outer = MemoryContextSwitchTo(state_->es_query_cxt);
        auto* all_null = static_cast<bool*>(memset(palloc(most_rows), 1, most_rows));
        std::ranges::fill(
            columns_, Datums{static_cast<Datum*>(palloc0(most_rows * sizeof(Datum))), all_null});
        for (const TargetColumn& column : target_.columns) {
            if (column.supplied()) continue;
            Other& other = others_[column.number - 1];
            other = {static_cast<Datum*>(palloc(most_rows * sizeof(Datum))),
                     static_cast<bool*>(palloc(most_rows)),
                     column.computed
                         ? nullptr
                         : ExecInitExpr(expression_planner(column.default_value), nullptr)};
            columns_[column.number - 1] = {other.values, other.nulls};
            computes_ = true;
        }
        MemoryContextSwitchTo(outer);
        checks_ = table_->rd_rel->relispartition ||
                  (layout_->constr != nullptr && layout_->constr->num_check > 0);
    }

    // In COPY's order: defaults, generated columns, constraints.
    void complete_row(std::size_t row) {
        ExecClearTuple(row_);
        for (int i = 0; i < layout_->natts; ++i) {
            const Other& other = others_[i];
            row_->tts_isnull[i] = other.values != nullptr || columns_[i].is_null(row);
            if (other.default_value != nullptr) {
                row_->tts_values[i] = ExecEvalExpr(
                    other.default_value, GetPerTupleExprContext(state_), &row_->tts_isnull[i]);
            } else {
                row_->tts_values[i] = row_->tts_isnull[i] ? 0 : columns_[i].values[row];
            }
        }
        ExecStoreVirtualTuple(row_);
        row_->tts_tableOid = RelationGetRelid(table_);
        if (const TupleConstr* rules = layout_->constr) {
            if (rules->has_generated_stored)
                ExecComputeStoredGenerated(result_, state_, row_, CMD_INSERT);
            ExecConstraints(result_, row_, state_);
        }
        if (table_->rd_rel->relispartition) ExecPartitionCheck(result_, row_, state_, true);
    }

    // Stops early if the computed values have grown large. Returns how many rows it completed.
    std::size_t complete_rows(std::size_t rows) {
        std::size_t row = 0;
        for (std::size_t bytes = 0; row < rows && bytes < kMiB; ++row) {
            CHECK_FOR_INTERRUPTS();
            ResetPerTupleExprContext(state_);
            MemoryContextSwitchTo(GetPerTupleMemoryContext(state_));
            complete_row(row);
            MemoryContextSwitchTo(run_memory_);
            for (int i = 0; i < layout_->natts; ++i) {
                const Other& other = others_[i];
                if (other.values == nullptr) continue;
                other.nulls[row] = row_->tts_isnull[i];
                if (other.nulls[row]) continue;
                const FormData_pg_attribute& attribute = *TupleDescAttr(layout_, i);
                other.values[row] =
                    datumCopy(row_->tts_values[i], attribute.attbyval, attribute.attlen);
                if (!attribute.attbyval)
                    bytes += datumGetSize(other.values[row], false, attribute.attlen);
            }
        }
        return row;
    }

    void index(HeapTuple tuple) {
        CHECK_FOR_INTERRUPTS();
        ResetPerTupleExprContext(state_);
        MemoryContext outer = MemoryContextSwitchTo(GetPerTupleMemoryContext(state_));
        ExecStoreHeapTuple(tuple, written_, false);
#if PG_VERSION_NUM >= 160000
        ExecInsertIndexTuples(result_, written_, state_, false, false, nullptr, NIL, false);
#else
        ExecInsertIndexTuples(result_, written_, state_, false, false, nullptr, NIL);
#endif
        ExecClearTuple(written_);
        MemoryContextSwitchTo(outer);
    }

    const Target& target_;
    std::vector<const TargetColumn*> supplied_;
    Relation table_;
    TupleDesc layout_;
    EState* state_;
    ResultRelInfo* result_;
    HeapWriter heap_;
    TupleBuilder tuples_;
    std::vector<Datums> columns_;  // these two have an entry for each attribute
    std::vector<Other> others_;
    bool computes_ = false;
    bool checks_ = false;
    TupleTableSlot* row_ = nullptr;
    TupleTableSlot* written_ = nullptr;
    MemoryContext run_memory_ = nullptr;
};

}  // namespace

// Deferrable unique constraints are row triggers too.
bool takes_pages(const Target& target, const ForeignChecks& checks) {
    Relation table = target.relation();
    if (table->rd_rel->relkind != RELKIND_RELATION ||
        table->rd_tableam != GetHeapamTableAmRoutine() || XLogLogicalInfoActive() ||
        IsCatalogRelation(table) || RELATION_IS_OTHER_TEMP(table) || has_transition_table(target)) {
        return false;
    }
    for (const Trigger& trigger : triggers_of(table->trigdesc)) {
        if (TRIGGER_FOR_ROW(trigger.tgtype) && TRIGGER_FOR_INSERT(trigger.tgtype) &&
            !checks.replaces(trigger))
            return false;
    }
    return std::ranges::none_of(target.columns, [](const TargetColumn& column) {
        return !column.supplied() && pg::call(calls_users_volatile, column.default_value);
    });
}

void write_pages(const Target& target, const Statement& statement, Rows& rows) {
    Loader loader(target, rows.block_rows(), statement.state(), statement.result());
    while (const std::size_t count = rows.next()) {
        pg::guard([&] { loader.add(rows.columns(), count); });
    }
    pg::guard([&] { loader.finish(); });
}

}  // namespace quarry::populate
