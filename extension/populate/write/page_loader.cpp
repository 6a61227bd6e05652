#include "extension/populate/write/page_loader.h"

#include "extension/populate/write/loaders.h"

extern "C" {
#include <executor/executor.h>
#include <executor/nodeModifyTable.h>
#include <optimizer/optimizer.h>
#include <pgstat.h>
#include <storage/predicate.h>
#include <utils/datum.h>
}

namespace quarry::populate {
namespace {

using generate::Datums;

// The pages that may wait in all leaves together, and in one.
constexpr std::size_t kMaxWaitingPages = 6144;
constexpr std::size_t kMaxLeafPages = 64;

// Raises PostgreSQL's errors.
ResultRelInfo* result_for(Relation table, ResultRelInfo* root) {
    ResultRelInfo* result = makeNode(ResultRelInfo);
    InitResultRelInfo(result, table, 0, root, 0);
    return result;
}

}  // namespace

PageLoader::PageLoader(const Setup& setup)
    : setup_(setup),
      supplied_(setup.target.supplied()),
      table_(setup.target.relation()),
      state_(setup.statement != nullptr ? setup.statement->state() : pg::call(CreateExecutorState)),
      result_(setup.statement != nullptr ? setup.statement->result()
                                         : pg::call(result_for, table_, nullptr)),
      pool_(setup.stamp,
            std::ranges::any_of(setup.partitions.leaves(),
                                [](const auto& leaf) { return RelationNeedsWAL(leaf.get()); })),
      columns_(table_->rd_att->natts),
      others_(columns_.size()),
      not_null_(columns_.size()),
      by_rows_(table_->rd_rel->relispartition),
      places_(setup.most_rows) {
    const pg::InContext inside(state_->es_query_cxt);
    pg::guard([&] { prepare_columns(); });
    root_ = layout_of(table_);
    for (const pg::OpenRelation& leaf : setup.partitions.leaves()) add_leaf(leaf.get());
    heaps_.reserve(setup.most_rows);
}

// Raises PostgreSQL's errors.
void PageLoader::prepare_columns() {
    const std::size_t rows = setup_.most_rows;
    run_memory_ =
        AllocSetContextCreate(CurrentMemoryContext, "quarry rows", ALLOCSET_DEFAULT_SIZES);
    const auto nulls = [&] { return static_cast<bool*>(memset(palloc(rows), 1, rows)); };
    const auto values = [&] { return static_cast<Datum*>(palloc0(rows * sizeof(Datum))); };
    std::ranges::fill(columns_, all_null_ = {values(), nulls()});
    for (const TargetColumn& column : setup_.target.columns) {
        if (column.supplied()) continue;
        Other& other = others_[column.number - 1];
        other = {values(), nulls(),
                 column.computed ? nullptr
                                 : ExecInitExpr(expression_planner(column.default_value), nullptr)};
        columns_[column.number - 1] = {other.values, other.nulls};
        by_rows_ = true;
    }
}

// A dropped attribute is always NULL, but a plain one is not packed.
PageLoader::Layout* PageLoader::layout_of(Relation leaf) {
    std::vector<int> attributes = attribute_map(table_, leaf);
    for (Layout& layout : layouts_) {
        bool same = layout.attributes == attributes;
        for (int i = 0; same && i < leaf->rd_att->natts; ++i)
            same = TupleDescAttr(leaf->rd_att, i)->attstorage ==
                   TupleDescAttr(layout.row->tts_tupleDescriptor, i)->attstorage;
        if (same) return &layout;
    }
    TupleTableSlot* row = pg::guard([&] {
        return MakeSingleTupleTableSlot(CreateTupleDescCopy(leaf->rd_att), &TTSOpsVirtual);
    });
    return &layouts_.emplace_back(Layout{std::move(attributes),
                                         {leaf->rd_att, setup_.stamp, setup_.most_rows},
                                         row,
                                         std::vector<Datums>(leaf->rd_att->natts)});
}

void PageLoader::add_leaf(Relation table) {
    ResultRelInfo* result = table == table_ ? result_ : pg::call(result_for, table, result_);
    if (setup_.indexes) pg::call(ExecOpenIndices, result, false);
    std::function<void(HeapTuple)> on_written;
    if (result->ri_NumIndices > 0) {
        // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it is made below
        on_written = [this, i = leaves_.size()](HeapTuple tuple) {
            leaves_[i].indexes->add(tuple);
        };
    }
    Leaf& leaf = leaves_.emplace_back(Leaf{result, layout_of(table), {table, pool_, on_written}});
    const std::size_t count = setup_.partitions.leaves().size();
    if (on_written)
        leaf.indexes.emplace(result, state_, setup_.existing / count,
                             maintenance_work_mem * kKiB / count);
    for (int i = 0; i < table->rd_att->natts; ++i) {
        if (TupleDescAttr(table->rd_att, i)->attnotnull && leaf.layout->attributes[i] >= 0)
            not_null_[leaf.layout->attributes[i]] = true;
    }
    by_rows_ |= table->rd_att->constr != nullptr && table->rd_att->constr->num_check > 0;
}

bool PageLoader::has_indexes() const {
    return std::ranges::any_of(leaves_, [](const Leaf& leaf) { return leaf.indexes.has_value(); });
}

// ---- From here to add(), functions raise PostgreSQL's errors.

void PageLoader::fill_row(TupleTableSlot* slot, std::span<const int> attributes,
                          std::size_t row) const {
    ExecClearTuple(slot);
    for (std::size_t i = 0; i < attributes.size(); ++i) {
        const Datums& column = attributes[i] < 0 ? all_null_ : columns_[attributes[i]];
        slot->tts_isnull[i] = column.is_null(row);
        slot->tts_values[i] = slot->tts_isnull[i] ? 0 : column.values[row];
    }
    ExecStoreVirtualTuple(slot);
}

// The executor words the error for a row without a partition.
bool PageLoader::route(std::size_t begin, std::size_t end, bool tentative) {
    setup_.partitions.route(columns_, begin, end, places_.data());
    const int* lost = std::find(places_.data() + begin, places_.data() + end, -1);
    if (lost == places_.data() + end) return true;
    if (tentative) return false;
    fill_row(root_->row, root_->attributes, lost - places_.data());
    setup_.statement->partition_for(root_->row);
    throw Error(sqlstate::serialization_failure,
                {concat("a partition was attached to ", pg::name_of(table_), " during the load")});
}

void PageLoader::keep(std::size_t attribute, std::size_t row, NullableDatum value,
                      std::size_t& bytes) {
    const FormData_pg_attribute& form = *TupleDescAttr(table_->rd_att, attribute);
    const Other& other = others_[attribute];
    other.nulls[row] = value.isnull;
    other.values[row] = value.value;
    if (value.isnull || form.attbyval) return;
    MemoryContext outer = MemoryContextSwitchTo(run_memory_);
    other.values[row] = datumCopy(value.value, false, form.attlen);
    bytes += datumGetSize(other.values[row], false, form.attlen);
    MemoryContextSwitchTo(outer);
}

void PageLoader::check(std::size_t row, std::size_t& bytes) {
    const Leaf& leaf = leaves_[places_[row]];
    TupleTableSlot* slot = leaf.layout->row;
    const std::span<const int> attributes = leaf.layout->attributes;
    if (const TupleConstr* rules = leaf.heap.table()->rd_att->constr) {
        fill_row(slot, attributes, row);
        slot->tts_tableOid = RelationGetRelid(leaf.heap.table());
        if (rules->has_generated_stored) {
            ExecComputeStoredGenerated(leaf.result, state_, slot, CMD_INSERT);
            for (std::size_t i = 0; i < attributes.size(); ++i) {
                if (attributes[i] >= 0 && others_[attributes[i]].values != nullptr &&
                    others_[attributes[i]].default_value == nullptr)
                    keep(attributes[i], row, {slot->tts_values[i], slot->tts_isnull[i]}, bytes);
            }
        }
        ExecConstraints(leaf.result, slot, state_);
    }
    if (!table_->rd_rel->relispartition) return;
    fill_row(root_->row, root_->attributes, row);
    ExecPartitionCheck(result_, root_->row, state_, true);
}

// In COPY's order: defaults, routing, generated columns, constraints. It stops early if the
// computed values have grown large. Returns how many rows it completed, and 0 if one was not
// routed.
std::size_t PageLoader::complete_rows(std::size_t rows, bool tentative) {
    std::size_t row = 0;
    for (std::size_t bytes = 0; row < rows && bytes < kMiB; ++row) {
        CHECK_FOR_INTERRUPTS();
        ResetPerTupleExprContext(state_);
        MemoryContextSwitchTo(GetPerTupleMemoryContext(state_));
        for (std::size_t i = 0; i < others_.size(); ++i) {
            NullableDatum value{0, true};
            if (others_[i].default_value != nullptr)
                value.value = ExecEvalExpr(others_[i].default_value, GetPerTupleExprContext(state_),
                                           &value.isnull);
            if (others_[i].values != nullptr) keep(i, row, value, bytes);
        }
        if (!route(row, row + 1, tentative)) return 0;
        check(row, bytes);
    }
    MemoryContextSwitchTo(run_memory_);
    return row;
}

// Of the rows whose leaves have this layout.
bool PageLoader::form(Layout& layout, std::size_t rows, bool tentative) {
    heaps_.clear();
    for (const int place : std::span(places_).first(rows)) {
        if (Leaf& leaf = leaves_[place]; leaf.layout == &layout) heaps_.push_back(&leaf.heap);
    }
    if (heaps_.empty()) return true;
    for (std::size_t i = 0; i < layout.columns.size(); ++i) {
        const Datums all = layout.attributes[i] < 0 ? all_null_ : columns_[layout.attributes[i]];
        layout.columns[i] = all;
        if (heaps_.size() == rows) continue;
        auto* values = static_cast<Datum*>(palloc(heaps_.size() * (sizeof(Datum) + sizeof(bool))));
        auto* nulls = reinterpret_cast<bool*>(values + heaps_.size());
        layout.columns[i] = {values, nulls};
        for (std::size_t row = 0; row < rows; ++row) {
            if (leaves_[places_[row]].layout != &layout) continue;
            *values++ = all.values[row];
            *nulls++ = all.is_null(row);
        }
    }
    return layout.tuples.add(layout.columns, heaps_, !tentative);
}

bool PageLoader::add(std::span<const Datums> block, std::size_t rows, bool tentative) {
    bool by_rows = by_rows_;
    for (std::size_t i = 0; i < supplied_.size(); ++i)
        by_rows |= not_null_[supplied_[i]->number - 1] && block[i].has_nulls(rows);
    const pg::InContext inside(run_memory_);
    return pg::guard([&] {
        for (std::size_t done = 0, run = 0; done < rows; done += run) {
            MemoryContextReset(run_memory_);
            for (std::size_t i = 0; i < supplied_.size(); ++i)
                columns_[supplied_[i]->number - 1] = block[i].from(done);
            run = by_rows                     ? complete_rows(rows - done, tentative)
                  : route(0, rows, tentative) ? rows
                                              : 0;
            if (run == 0) return false;
            for (Layout& layout : layouts_) {
                if (!form(layout, run, tentative)) return false;
            }
        }
        return true;
    });
}

// A leaf's last page tells nothing, unless it is the only one.
PageLoader::Filling PageLoader::filling() const {
    Filling found;
    std::size_t rows = 0;
    std::size_t pages = 0;
    std::size_t most = 1;
    for (const Leaf& leaf : leaves_) {
        if (leaf.heap.pages() == 0) continue;
        ++found.leaves;
        most = std::max(most, leaf.heap.tuples_on(0));
        for (std::size_t page = 0; page + 1 < leaf.heap.pages(); ++page, ++pages)
            rows += leaf.heap.tuples_on(page);
    }
    found.rows_per_page = pages == 0 ? static_cast<double>(most)
                                     : static_cast<double>(rows) / static_cast<double>(pages);
    return found;
}

// Only a check after the write is sure to meet a reader's predicate lock.
void PageLoader::count(std::size_t leaf, std::uint64_t rows) const {
    if (rows == 0) return;
    pg::guard([&] {
        pgstat_count_heap_insert(leaves_[leaf].heap.table(), static_cast<PgStat_Counter>(rows));
        CheckForSerializableConflictIn(leaves_[leaf].heap.table(), nullptr, InvalidBlockNumber);
    });
}

void PageLoader::write_some() {
    const std::size_t most = std::min(kMaxWaitingPages / leaves_.size(), kMaxLeafPages);
    for (std::size_t i = 0; Leaf & leaf : leaves_) {
        if (leaf.heap.pages() > most) {
            count(i, pg::guard([&] {
                      leaf.heap.extend(leaf.heap.pages() - 1);
                      return leaf.heap.write();
                  }));
        }
        ++i;
    }
}

void PageLoader::extend() {
    pg::guard([&] {
        for (Leaf& leaf : leaves_) leaf.heap.extend(leaf.heap.pages());
    });
}

void PageLoader::write(const Count& count) {
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
        if (leaves_[i].heap.pages() > 0)
            count(i, pg::guard([&] { return leaves_[i].heap.write(); }));
    }
}

void PageLoader::discard() {
    for (Leaf& leaf : leaves_) leaf.heap.discard();
}

void PageLoader::flush() {
    extend();
    write([&](std::size_t leaf, std::uint64_t rows) { count(leaf, rows); });
}

// The statement closes the root's indexes.
void PageLoader::finish() {
    flush();
    pg::guard([&] {
        for (Leaf& leaf : leaves_) {
            leaf.heap.finish();
            if (leaf.indexes) leaf.indexes->flush();
            if (leaf.result != result_) ExecCloseIndices(leaf.result);
        }
    });
}

}  // namespace quarry::populate
