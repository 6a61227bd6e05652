// Writes generated rows as whole heap pages, and does for them all else that COPY would.
#include "extension/populate/heap_writer.h"
#include "extension/populate/late_indexes.h"

extern "C" {
#include <access/heaptoast.h>
#include <access/tableam.h>
#include <access/xlog.h>
#include <catalog/catalog.h>
#include <catalog/pg_proc_d.h>
#include <commands/trigger.h>
#include <executor/executor.h>
#include <executor/nodeModifyTable.h>
#include <nodes/nodeFuncs.h>
#include <optimizer/optimizer.h>
#include <utils/lsyscache.h>
}

namespace quarry::populate {
namespace {

using generate::Datums;

// Such a function may read the table, and must then see each row before its own.
bool calls_users_volatile(Node* node, void* context) {
    const auto is_such = [](Oid function, void* /*context*/) {
        return function >= FirstNormalObjectId && func_volatile(function) == PROVOLATILE_VOLATILE;
    };
    if (node == nullptr) return false;
    if (check_functions_in_node(node, is_such, context)) return true;
#if PG_VERSION_NUM >= 160000
    return expression_tree_walker(node, calls_users_volatile, context);
#else
    return expression_tree_walker(
        node, reinterpret_cast<bool (*)()>(reinterpret_cast<void (*)()>(calls_users_volatile)),
        context);
#endif
}

template <typename T>
void scatter(const Datum* values, const HeapWriter::Room& room, std::size_t offset) {
    char* out = room.first + offset;
    for (std::size_t i = 0; i < room.count; ++i, out -= room.stride) {
        const auto value = static_cast<T>(values[i]);
        std::memcpy(out, &value, sizeof value);
    }
}

// Every method raises PostgreSQL's errors.
class Loader {
public:
    Loader(const Target& target, bool insert_in_indexes)
        : target_(target),
          table_(target.relation()),
          columns_(table_->rd_att),
          heap_(table_, insert_in_indexes ? [this](HeapTuple tuple) { index(tuple); }
                                          : std::function<void(HeapTuple)>()),
          defaults_(columns_->natts),
          offsets_(columns_->natts) {}

    void begin(EState* state, ResultRelInfo* result) {
        state_ = state;
        result_ = result;
        row_ = ExecInitExtraTupleSlot(state, columns_, &TTSOpsVirtual);
        written_ = ExecInitExtraTupleSlot(state, columns_, &TTSOpsHeapTuple);
        index_memory_ =
            AllocSetContextCreate(CurrentMemoryContext, "quarry index row", ALLOCSET_DEFAULT_SIZES);
        for (const TargetColumn& column : target_.columns()) {
            if (column.supplied() || column.computed) continue;
            defaults_[column.number - 1] =
                ExecInitExpr(expression_planner(column.default_value), nullptr);
        }
        const TupleConstr* rules = columns_->constr;
        computes_ = rules != nullptr && rules->has_generated_stored;
        checks_ = rules != nullptr && rules->num_check > 0;
        plain_ = !checks_ && !table_->rd_rel->relispartition && lay_out_plain();
    }

    void add(std::span<const Datums> block, std::size_t rows) {
        const auto has_nulls = [&](const Datums& column) {
            return column.nulls != nullptr && std::memchr(column.nulls, 1, rows) != nullptr;
        };
        if (plain_ && std::ranges::none_of(block, has_nulls)) return add_plain(block, rows);
        MemoryContext outer = MemoryContextSwitchTo(GetPerTupleMemoryContext(state_));
        for (std::size_t row = 0; row < rows; ++row) {
            CHECK_FOR_INTERRUPTS();
            ResetPerTupleExprContext(state_);
            complete_row(block, row);
            add_row();
        }
        MemoryContextSwitchTo(outer);
    }

    void finish() { heap_.finish(); }

private:
    static constexpr std::size_t kPlainHeader = MAXALIGN(SizeofHeapTupleHeader);

    // Plain rows have only generated columns that are passed by value, so all have one layout.
    bool lay_out_plain() {
        if (std::ssize(target_.supplied()) != columns_->natts) return false;
        plain_bytes_ = kPlainHeader;
        for (int i = 0; i < columns_->natts; ++i) {
            const FormData_pg_attribute& attribute = *TupleDescAttr(columns_, i);
            if (!attribute.attbyval) return false;
            offsets_[i] = att_align_nominal(plain_bytes_, attribute.attalign);
            plain_bytes_ = offsets_[i] + attribute.attlen;
        }
        return plain_bytes_ <= MaxHeapTupleSize;
    }

    void start_header(HeapTupleHeader header, std::size_t header_bytes) const {
        HeapTupleHeaderSetNatts(header, columns_->natts);
        header->t_hoff = static_cast<uint8>(header_bytes);
        heap_.stamp(header);
    }

    void add_plain(std::span<const Datums> block, std::size_t rows) {
        alignas(MAXIMUM_ALIGNOF) std::array<char, kPlainHeader> header{};
        start_header(reinterpret_cast<HeapTupleHeader>(header.data()), kPlainHeader);
        for (std::size_t done = 0; done < rows;) {
            const HeapWriter::Room room = heap_.reserve(plain_bytes_, rows - done);
            for (std::size_t i = 0; i < room.count; ++i) {
                std::memcpy(room.first - i * room.stride, header.data(), kPlainHeader);
            }
            for (int i = 0; i < columns_->natts; ++i) {
                const int bytes = TupleDescAttr(columns_, i)->attlen;
                (bytes == 8   ? scatter<std::uint64_t>
                 : bytes == 4 ? scatter<std::uint32_t>
                 : bytes == 2 ? scatter<std::uint16_t>
                              : scatter<std::uint8_t>)(block[i].values + done, room, offsets_[i]);
            }
            done += room.count;
        }
    }

    // In COPY's order: defaults, generated columns, constraints.
    void complete_row(std::span<const Datums> block, std::size_t row) {
        ExecClearTuple(row_);
        std::fill_n(row_->tts_isnull, columns_->natts, true);
        for (std::size_t i = 0; const TargetColumn* column : target_.supplied()) {
            row_->tts_values[column->number - 1] = block[i].values[row];
            row_->tts_isnull[column->number - 1] = block[i++].is_null(row);
        }
        for (int i = 0; i < columns_->natts; ++i) {
            if (defaults_[i] == nullptr) continue;
            row_->tts_values[i] =
                ExecEvalExpr(defaults_[i], GetPerTupleExprContext(state_), &row_->tts_isnull[i]);
        }
        ExecStoreVirtualTuple(row_);
        row_->tts_tableOid = RelationGetRelid(table_);
        if (computes_) ExecComputeStoredGenerated(result_, state_, row_, CMD_INSERT);
        has_nulls_ = std::memchr(row_->tts_isnull, 1, columns_->natts) != nullptr;
        if (columns_->constr != nullptr && (checks_ || has_nulls_))
            ExecConstraints(result_, row_, state_);
        if (table_->rd_rel->relispartition) ExecPartitionCheck(result_, row_, state_, true);
    }

    bool has_external() const {
        for (int i = 0; i < columns_->natts; ++i) {
            if (!row_->tts_isnull[i] && TupleDescAttr(columns_, i)->attlen == -1 &&
                VARATT_IS_EXTERNAL(DatumGetPointer(row_->tts_values[i]))) {
                return true;
            }
        }
        return false;
    }

    void add_row() {
        const std::size_t header_bytes =
            MAXALIGN(SizeofHeapTupleHeader + (has_nulls_ ? BITMAPLEN(columns_->natts) : 0));
        const std::size_t data_bytes =
            heap_compute_data_size(columns_, row_->tts_values, row_->tts_isnull);
        // Generated values are never stored elsewhere, but what a default returns may be.
        const bool all_generated = target_.supplied().size() == target_.columns().size();
        if (header_bytes + data_bytes > TOAST_TUPLE_THRESHOLD ||
            (!all_generated && has_external())) {
            return add_toasted_row();
        }
        char* tuple = heap_.reserve(header_bytes + data_bytes, 1).first;
        auto* header = reinterpret_cast<HeapTupleHeader>(tuple);
        heap_fill_tuple(columns_, row_->tts_values, row_->tts_isnull, tuple + header_bytes,
                        data_bytes, &header->t_infomask, has_nulls_ ? header->t_bits : nullptr);
        start_header(header, header_bytes);
    }

    void add_toasted_row() {
        HeapTuple whole = heap_form_tuple(columns_, row_->tts_values, row_->tts_isnull);
        heap_.stamp(whole->t_data);
        const HeapTupleData* tuple = heap_toast_insert_or_update(table_, whole, nullptr, 0);
        if (MAXALIGN(tuple->t_len) > MaxHeapTupleSize) {
            ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                    errmsg("row is too big: size %zu, maximum size %zu", MAXALIGN(tuple->t_len),
                           MaxHeapTupleSize));
        }
        std::memcpy(heap_.reserve(tuple->t_len, 1).first, tuple->t_data, tuple->t_len);
    }

    // This runs while a later row is being added, whose values live in the per-tuple context. So
    // that context is exchanged for one that can be emptied.
    void index(HeapTuple tuple) {
        CHECK_FOR_INTERRUPTS();
        ExprContext* context = GetPerTupleExprContext(state_);
        MemoryContext row_memory = std::exchange(context->ecxt_per_tuple_memory, index_memory_);
        MemoryContext outer = MemoryContextSwitchTo(index_memory_);
        ExecStoreHeapTuple(tuple, written_, false);
#if PG_VERSION_NUM >= 160000
        ExecInsertIndexTuples(result_, written_, state_, false, false, nullptr, NIL, false);
#else
        ExecInsertIndexTuples(result_, written_, state_, false, false, nullptr, NIL);
#endif
        ExecClearTuple(written_);
        MemoryContextSwitchTo(outer);
        MemoryContextReset(index_memory_);
        context->ecxt_per_tuple_memory = row_memory;
    }

    const Target& target_;
    Relation table_;
    TupleDesc columns_;
    HeapWriter heap_;
    std::vector<ExprState*> defaults_;
    std::vector<std::size_t> offsets_;
    std::size_t plain_bytes_ = 0;
    bool plain_ = false;
    bool computes_ = false;
    bool checks_ = false;
    bool has_nulls_ = false;

    EState* state_ = nullptr;
    ResultRelInfo* result_ = nullptr;
    TupleTableSlot* row_ = nullptr;
    TupleTableSlot* written_ = nullptr;
    MemoryContext index_memory_ = nullptr;
};

// These two raise PostgreSQL's errors.

ResultRelInfo* begin_statement(const Target& target, EState* state) {
    const ParseState& parsed = *target.parse_state();
#if PG_VERSION_NUM >= 180000
    ExecInitRangeTable(state, parsed.p_rtable, parsed.p_rteperminfos, bms_make_singleton(1));
#elif PG_VERSION_NUM >= 160000
    ExecInitRangeTable(state, parsed.p_rtable, parsed.p_rteperminfos);
#else
    ExecInitRangeTable(state, parsed.p_rtable);
#endif
    ResultRelInfo* result = makeNode(ResultRelInfo);
    ExecInitResultRelation(state, result, 1);
    AfterTriggerBeginQuery();
    ExecBSInsertTriggers(state, result);
    return result;
}

void end_statement(EState* state, ResultRelInfo* result) {
    ExecASInsertTriggers(state, result, nullptr);
    AfterTriggerEndQuery(state);
    ExecResetTupleTable(state->es_tupleTable, false);
    ExecCloseResultRelations(state);
    ExecCloseRangeTableRelations(state);
    FreeExecutorState(state);
}

}  // namespace

// Foreign keys and deferrable unique constraints are row triggers.
bool takes_pages(const Target& target) {
    Relation table = target.relation();
    const TriggerDesc* triggers = table->trigdesc;
    if (table->rd_rel->relkind != RELKIND_RELATION ||
        table->rd_tableam != GetHeapamTableAmRoutine() || XLogLogicalInfoActive() ||
        IsCatalogRelation(table) || RELATION_IS_OTHER_TEMP(table) ||
        (triggers != nullptr &&
         (triggers->trig_insert_before_row || triggers->trig_insert_after_row ||
          triggers->trig_insert_new_table))) {
        return false;
    }
    return std::ranges::none_of(target.columns(), [](const TargetColumn& column) {
        return !column.supplied() &&
               pg::call(calls_users_volatile, reinterpret_cast<Node*>(column.default_value),
                        nullptr);
    });
}

void write_pages(const Target& target, generate::Table& table, PageLoad load) {
    // An enclosing query may be reading the table through an index.
    const bool in_use = target.relation()->rd_refcnt > 1;
    EState* state = pg::call(CreateExecutorState);
    ResultRelInfo* result = pg::guard([&] { return begin_statement(target, state); });
    const bool late = !in_use && claim_indexes(target.relation(), load);
    if (!late) pg::call(ExecOpenIndices, result, false);

    Loader loader(target, result->ri_NumIndices > 0);
    pg::guard([&] { loader.begin(state, result); });
    while (const std::size_t rows = table.next()) {
        pg::guard([&] { loader.add(table.columns(), rows); });
    }
    pg::guard([&] { loader.finish(); });
    if (late) {
        const status::Activity::Phase phase(table.activity(), "building indexes");
        build_indexes(target.relation());
    }
    pg::call(end_statement, state, result);
}

}  // namespace quarry::populate
