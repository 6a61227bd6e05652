// Which loads are written as whole heap pages, and their row_ranges.
#include "extension/pg/nodes.h"
#include "extension/populate/write/loaders.h"
#include "extension/populate/write/parallel_load.h"

extern "C" {
#include <access/tableam.h>
#include <access/xlog.h>
#include <catalog/catalog.h>
#include <catalog/pg_proc_d.h>
#include <catalog/pg_trigger.h>
#include <utils/lsyscache.h>
}

namespace quarry::populate {
namespace {

// Fewer rows for each leaf go in one by one, which fills up its last page instead of starting one.
constexpr std::int64_t kMinRowsForPages = 1000;
// Each leaf has pages waiting in every process.
constexpr std::size_t kMaxLeaves = 1200;

// Such a function may read the table, and must then see each row before its own.
bool calls_users_volatile(Expr* expression) {
    const auto is_such = [](Oid function) {
        return function >= FirstNormalObjectId && func_volatile(function) == PROVOLATILE_VOLATILE;
    };
    return pg::any_node(expression, [&](Node* node) { return pg::calls_function(node, is_such); });
}

// Deferrable unique constraints are row triggers too. On 15, a partition alone may compute a
// column.
bool takes_pages(const Target& target, const ForeignChecks& checks, Relation leaf) {
    if (leaf->rd_rel->relkind != RELKIND_RELATION ||
        leaf->rd_tableam != GetHeapamTableAmRoutine() || IsCatalogRelation(leaf) ||
        RelationIsUsedAsCatalogTable(leaf) || RELATION_IS_OTHER_TEMP(leaf))
        return false;
    const auto fires = [&](const Trigger& trigger) {
        return TRIGGER_FOR_ROW(trigger.tgtype) && TRIGGER_FOR_INSERT(trigger.tgtype) &&
               !checks.replaces(trigger);
    };
    std::ptrdiff_t computed = 0;
    for (int i = 0; i < leaf->rd_att->natts; ++i)
        computed += !TupleDescAttr(leaf->rd_att, i)->attisdropped &&
                    TupleDescAttr(leaf->rd_att, i)->attgenerated != 0;
    return std::ranges::none_of(triggers_of(leaf->trigdesc), fires) &&
           computed == std::ranges::count(target.columns, true, &TargetColumn::computed);
}

}  // namespace

std::unique_ptr<Partitions> leaves_for_pages(const Job& job, const ForeignChecks& checks) {
    const Target& target = job.target;
    const auto reads_table = [](const TargetColumn& column) {
        return !column.supplied() && pg::call(calls_users_volatile, column.default_value);
    };
    const std::int64_t least = job.frozen ? 0 : kMinRowsForPages;
    if (job.rows < least || has_transition_table(target) ||
        std::ranges::any_of(target.columns, reads_table))
        return nullptr;
    auto partitions = std::make_unique<Partitions>(target.relation());
    const auto& leaves = partitions->leaves();
    const bool possible =
        !leaves.empty() && leaves.size() <= kMaxLeaves && job.rows >= least * std::ssize(leaves) &&
        std::ranges::all_of(
            leaves, [&](const auto& leaf) { return takes_pages(target, checks, leaf.get()); }) &&
        partitions->lock();
    return possible ? std::move(partitions) : nullptr;
}

// The first block tells how large the rows are.
void write_pages(const Job& job, Partitions& partitions, Statement& statement, Rows& rows,
                 bool indexes) {
    const Stamp stamp{pg::call(GetCurrentTransactionId), pg::call(GetCurrentCommandId, true),
                      job.frozen};
    PageLoader loader({job.target, partitions, rows.block_rows(), stamp, &statement, indexes,
                       static_cast<std::uint64_t>(job.existing)});
    bool first = true;
    while (const std::size_t count = rows.next()) {
        loader.add(rows.columns(), count, false);
        if (std::exchange(first, false) && loader.filling().leaves > 0)
            load_in_parallel(job, rows, loader);
        loader.write_some();
    }
    loader.finish();
}

}  // namespace quarry::populate
