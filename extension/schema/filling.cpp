#include "extension/schema/filling.h"

#include "extension/populate/appending.h"
#include "extension/populate/partial_rows.h"
#include "extension/populate/row_ranges.h"
#include "extension/populate/write/load.h"
#include "extension/schema/triggers.h"

extern "C" {
#include <utils/snapmgr.h>
}

namespace quarry::schema {
namespace {

// As a statement of its own would, for a stable function in a constraint or a default.
void see_earlier_loads() {
    CommandCounterIncrement();
    PushCopiedSnapshot(GetActiveSnapshot());
    UpdateActiveSnapshotCommandId();
}

class Filling {
public:
    explicit Filling(Steps& steps) : steps_(steps) {}

    void run(const Report& report) {
        std::vector<ParseState*> checked;
        checked.reserve(steps_.order.size());
        for (Step* step : steps_.order) {
            checked.push_back(step->target.require_insert());
            for_table(step->job.table, [&] { note_old_parents(*step); });
        }
        for (Step* step : steps_.order) {
            if (step->aggregated) for_table(step->job.table, [&] { is_remakeable(*step); });
        }
        if (!steps_.all.empty())
            steps_.all.front().job.stores->keep_if([this](Oid table) { return is_settled(table); });
        std::deque<populate::Load> unfinished;
        for (std::size_t i = 0; Step * step : steps_.order) {
            for_table(step->job.table, [&] {
                pg::call(see_earlier_loads);
                const std::uint64_t rows = write(*step, checked[i++], unfinished);
                pg::call(PopActiveSnapshot);
                report(step->target.oid(), rows);
                step->written = true;
                step->emptied |= rows == 0 && steps_.has_triggers;
            });
        }
        indexes_.build();
        for (; !unfinished.empty(); unfinished.pop_back()) unfinished.back().finish();
    }

private:
    std::uint64_t write(Step& step, ParseState* checked, std::deque<populate::Load>& unfinished) {
        const bool looks_ahead = std::ranges::any_of(step.target.foreign_keys, &ForeignKey::ahead);
        const bool optional = step.optional && !step.precomputed;
        if (steps_.has_triggers && !step.precomputed) {
            const std::int64_t before =
                std::exchange(step.job.existing, rows_before(step.target, step.job.rows));
            if (optional &&
                (step.job.existing > before ||
                 steps_.filled_at_commit.contains(step.target.name()) || lacks_parent(step)))
                return 0;
        }
        if (optional && !looks_ahead && has_insert_triggers(step.target))
            return load_accepted(step.job, checked);
        if (!step.aggregated) number_parents(step);
        if (const populate::Job* parent = step.job.numbered_parent)
            step.job.parent_intact = is_settled(parent->target.oid());
        if (populate::WaitingIndexes::may_be_needed_by(step.job)) indexes_.build();
        populate::Load& load = unfinished.emplace_back(step.job, checked, populate::Locking::always,
                                                       steps_.has_triggers ? nullptr : &indexes_);
        undisturbed_ &= load.undisturbed();
        const std::uint64_t rows = load.written();
        if (looks_ahead) return rows;
        load.finish();
        unfinished.pop_back();
        return rows;
    }

    // Whether this call has written the table, and nothing can have changed it since. Its lock
    // does not cover writes to a partition.
    bool is_settled(Oid table) const {
        const auto step = steps_.by_oid.find(table);
        return step != steps_.by_oid.end() && step->second->written && undisturbed_ &&
               !steps_.has_triggers && !step->second->target.partitioned() &&
               populate::may_lock_out_writers(table);
    }

    bool lacks_parent(const Step& step) const {
        return std::ranges::any_of(step.target.foreign_keys, [&](const ForeignKey& key) {
            const Step* parent = steps_.of(key.parent);
            const auto is_required = [&](std::size_t column) {
                return step.target.columns[column].not_null;
            };
            if (parent == nullptr || !parent->emptied ||
                !std::ranges::all_of(key.columns, is_required) ||
                populate::count_rows(key.parent) > 0)
                return false;
            pg::notice(concat("table ", pg::qualified_name(step.target.oid()),
                              " is left empty, since ", pg::qualified_name(key.parent), " is"));
            return true;
        });
    }

    // ---- Rows that are generated again

    // It takes all the table's keys from their sequences, so that no row can lose its own.
    bool is_remakeable(Step& step) {  // NOLINT(misc-no-recursion): once for each generation
        if (step.remakeable) return *step.remakeable;
        step.remakeable = false;
        populate::Job& job = step.job;
        if (job.numbered_parent == nullptr && !step.written) number_parents(step);
        if (steps_.has_triggers || job.existing > 0 || job.or_fewer ||
            (step.target.per && job.numbered_parent == nullptr) ||
            std::ranges::any_of(step.target.foreign_keys, &ForeignKey::ahead) ||
            !populate::Keys(step.target, step.rules, job.range(), job.parent_rows)
                 .keeps_every_row())
            return false;
        const populate::RowRanges row_ranges(job);
        job.remakeable = row_ranges.knows_keys(job.rows) && row_ranges.take_keys(job.range());
        return *(step.remakeable = job.remakeable);
    }

    void number_parents(Step& step) {  // NOLINT(misc-no-recursion)
        if (!step.target.per) return;
        pg::call(check_stack_depth);
        const ForeignKey& key = step.target.foreign_key_of(step.target.per->column);
        Step* parent = steps_.of(key.parent);
        if (parent != nullptr && parent != &step && parent->target.oid() == key.parent &&
            !key.ahead && key.constraint != InvalidOid && counts_keys(key) &&
            is_remakeable(*parent) && is_self_contained(parent->job, key.parent_columns))
            step.job.numbered_parent = &parent->job;
    }

    // Further children would falsify what they have aggregated.
    void note_old_parents(Step& step) const {
        if (!step.aggregated || !step.target.per) return;
        const populate::Source source =
            populate::Source::whole(step.target.foreign_key_of(step.target.per->column));
        if (steps_.of(source.key->parent)->job.existing == 0) return;
        step.job.old_parents = std::make_shared<populate::ParentKeys>(populate::ParentKeys::Request{
            step.target, source, true, nullptr, maintenance_work_mem * kKiB / 4});
    }

    Steps& steps_;
    populate::WaitingIndexes indexes_;
    bool undisturbed_ = true;
};

}  // namespace

void fill(Steps& steps, const Report& report) { Filling(steps).run(report); }

}  // namespace quarry::schema
