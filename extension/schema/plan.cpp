// quarry.plan_schema and quarry.populate_schema: the order of a schema's tables, and their sizes.
#include "extension/schema/plan.h"

#include <deque>
#include <set>

#include "extension/populate/appending.h"
#include "extension/populate/choosing.h"
#include "extension/populate/default_generator.h"
#include "extension/populate/partial_rows.h"
#include "extension/populate/related_rows.h"
#include "extension/populate/row_ranges.h"
#include "extension/populate/write/load.h"
#include "extension/schema/triggers.h"
#include "extension/schema/undeclared_keys.h"

extern "C" {
#include <catalog/partition.h>
}

namespace quarry::schema {
namespace {

using populate::ForeignKey;
using populate::Target;

// A table that gets rows.
struct Step {
    Step(Oid oid, Target::Access access) : target(oid, access), rules(target), job{target, rules} {}

    Target target;
    populate::Rules rules;
    populate::Job job;
    bool placed = false;
    bool written = false;
    bool precomputed = false;  // its keys are needed before its rows are written
    bool aggregated = false;   // by its parent
    bool optional = false;     // triggers may leave it with fewer rows, or none
    bool emptied = false;      // they may have
    bool sized = false;        // its count of rows is settled
    std::optional<bool> remakeable = std::nullopt;
};

// Whether each row that is counted in the parent has a key to refer to.
bool counts_keys(const ForeignKey& key) {
    const pg::OpenRelation parent(key.parent);
    const auto has_no_null = [&](const std::string& name) {
        return TupleDescAttr(parent->rd_att, pg::named_column(parent.get(), name).number - 1)
            ->attnotnull;
    };
    return (parent->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
            !parent->rd_rel->relhassubclass) &&
           std::ranges::all_of(key.parent_columns, has_no_null);
}

class Plan {
public:
    Plan(PlanRequest request, Target::Access access)
        : request_(std::move(request)), access_(access), tables_(request_.schemas.tables()) {
        const client::Activity activity(request_.name, "planning");
        resolve_names();
        if (access_ == Target::Access::write) lock();
        for (const auto& [name, oid] : tables_) {
            if (rows_asked(name) > 0)
                for_table(name, [&, &name = name, oid = oid] { add(name, oid); });
        }
        for (Step& step : steps_) for_table(step.job.table, [&] { infer_keys(step); });
        for (Step& step : steps_) for_table(step.job.table, [&] { join_parent(step); });
        while (order_.size() < steps_.size()) place(next());
        for (Step* step : order_) for_table(step->job.table, [&] { foresee_reads(*step); });
        for (Step* step : order_) {
            for_table(step->job.table, [&] {
                count_lines(*step);
                step->sized = true;
                choose_generators(step->target, step->rules, step->job, populate::Style::lifelike);
                fit_rows(*step);
            });
        }
    }

    TableSpecs specs() const {
        TableSpecs all;
        for (const auto& [name, oid] : tables_) all[name].rows = 0;
        for (const Step* step : order_) {
            TableSpec& spec =
                all[step->job.table] = {step->job.rows, step->job.or_fewer, step->target.helpers,
                                        step->target.per, step->job.frozen};
            for (const populate::TargetColumn& column : step->target.columns) {
                if (!column.computed) spec.columns.push_back({column.name, column.shown()});
            }
        }
        return all;
    }

    void run(const Report& report) {
        std::vector<ParseState*> checked;
        checked.reserve(order_.size());
        for (Step* step : order_) {
            checked.push_back(step->target.require_insert());
            for_table(step->job.table, [&] { note_old_parents(*step); });
        }
        for (Step* step : order_) {
            if (step->aggregated) for_table(step->job.table, [&] { is_remakeable(*step); });
        }
        if (!steps_.empty())
            steps_.front().job.stores->keep_if([this](Oid table) { return is_settled(table); });
        std::deque<populate::Load> unfinished;
        for (std::size_t i = 0; Step * step : order_) {
            for_table(step->job.table, [&] {
                const std::uint64_t rows = write(*step, checked[i++], unfinished);
                report(step->target.oid(), rows);
                step->written = true;
                step->emptied |= rows == 0 && has_triggers_;
            });
        }
        for (; !unfinished.empty(); unfinished.pop_back()) unfinished.back().finish();
        for (const auto& [name, oid] : tables_) {
            if (!by_oid_.contains(oid)) report(oid, 0);
        }
    }

private:
    // ---- Writing

    std::uint64_t write(Step& step, ParseState* checked, std::deque<populate::Load>& unfinished) {
        const bool looks_ahead = std::ranges::any_of(step.target.foreign_keys, &ForeignKey::ahead);
        const bool optional = step.optional && !step.precomputed;
        if (has_triggers_ && !step.precomputed) {
            const std::int64_t before =
                std::exchange(step.job.existing, rows_before(step.target, step.job.rows));
            if (optional && (step.job.existing > before ||
                             filled_at_commit_.contains(step.target.name()) || lacks_parent(step)))
                return 0;
        }
        if (optional && !looks_ahead && has_insert_triggers(step.target))
            return load_accepted(step.job, checked);
        if (!step.aggregated) number_parents(step);
        if (const populate::Job* parent = step.job.numbered_parent)
            step.job.parent_intact = is_settled(parent->target.oid());
        populate::Load& load =
            unfinished.emplace_back(step.job, checked, populate::Locking::always);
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
        const auto step = by_oid_.find(table);
        return step != by_oid_.end() && step->second->written && undisturbed_ && !has_triggers_ &&
               !step->second->target.partitioned() && populate::may_lock_out_writers(table);
    }

    bool lacks_parent(const Step& step) const {
        return std::ranges::any_of(step.target.foreign_keys, [&](const ForeignKey& key) {
            const Step* parent = step_of(key.parent);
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
        if (has_triggers_ || job.existing > 0 || job.or_fewer ||
            (step.target.per && job.numbered_parent == nullptr) ||
            std::ranges::any_of(step.target.foreign_keys, &ForeignKey::ahead) ||
            !populate::Keys(step.target, step.rules, job.range(), job.parent_rows)
                 .keeps_every_row())
            return false;
        const shards::Course course(job);
        job.remakeable = course.knows_keys(job.rows) && course.take_keys(job.range());
        return *(step.remakeable = job.remakeable);
    }

    void number_parents(Step& step) {  // NOLINT(misc-no-recursion)
        if (!step.target.per) return;
        pg::call(check_stack_depth);
        const ForeignKey& key = step.target.foreign_key_of(step.target.per->column);
        Step* parent = step_of(key.parent);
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
        if (step_of(source.key->parent)->job.existing == 0) return;
        step.job.old_parents = std::make_shared<populate::ParentKeys>(populate::ParentKeys::Request{
            step.target, source, true, nullptr, maintenance_work_mem * kKiB / 4});
    }

    // ---- Tables

    // For rows per parent, it tells only that there may be some.
    std::int64_t rows_asked(const std::string& name) const {
        const auto spec = request_.specs.find(name);
        if (spec == request_.specs.end()) return request_.rows;
        return spec->second.per ? 1 : spec->second.rows.value_or(request_.rows);
    }

    // Among several schemas, a table may go by its plain name if no other has that.
    void resolve_names() {
        for (auto& [name, spec] : std::exchange(request_.specs, {})) {
            std::vector<std::string> meant;
            for (const auto& [key, oid] : tables_) {
                if (key == name || (!tables_.contains(name) && name == pg::call(get_rel_name, oid)))
                    meant.push_back(key);
            }
            if (meant.empty()) refuse_name(name);
            if (meant.size() > 1)
                throw Error(
                    sqlstate::ambiguous_column,
                    {concat(pg::excerpt(name), " may be any of ", pg::joined(meant, pg::excerpt))});
            if (!request_.specs.emplace(meant[0], std::move(spec)).second)
                throw generate::invalid(concat(pg::excerpt(meant[0]), " is named twice"));
        }
    }

    [[noreturn]] void refuse_name(const std::string& name) const {
        const std::vector<Oid>& schemas = request_.schemas.oids;
        const bool exists =
            name.size() < NAMEDATALEN && std::ranges::any_of(schemas, [&](Oid schema) {
                return pg::call(get_relname_relid, name.c_str(), schema) != InvalidOid;
            });
        const bool several = request_.schemas.several;
        throw Error(
            exists ? sqlstate::wrong_object_type : sqlstate::undefined_table,
            {concat(several ? "the schemas have"
                            : concat("schema ",
                                     pg::quoted(pg::call(get_namespace_name, schemas[0])), " has"),
                    " no table ", pg::excerpt(name), " to fill"),
             "",
             exists ? "Partitions, views, foreign tables and the tables of extensions are left out."
             : several ? "Write schema.table as the catalog has them, without quotes."
                       : "Write its name as the catalog has it, without quotes or schema."});
    }

    // All at once and in one order, so that two loads wait for each other and cannot deadlock.
    void lock() const {
        for (const auto& [name, oid] : tables_) {
            if (rows_asked(name) > 0 && populate::may_lock_out_writers(oid))
                pg::call(LockRelationOid, oid, ShareRowExclusiveLock);
        }
    }

    std::int64_t existing(Oid table) {
        const auto [entry, is_new] = existing_.try_emplace(table);
        if (is_new) entry->second = populate::count_rows(table);
        return entry->second;
    }

    void add(const std::string& name, Oid oid) {
        const TableSpec& spec = request_.specs[name];
        Step& step = steps_.emplace_back(oid, access_);
        by_oid_[oid] = &step;
        step.target.name_generators(spec.columns);
        if (access_ == Target::Access::write) step.target.require_insert();
        step.job.rows = rows_asked(name);
        step.target.per = spec.per;
        step.optional = step.job.or_fewer = !spec.per && (spec.or_fewer || !spec.rows);
        existing_[oid] = step.job.existing = rows_before(step.target, step.job.rows);
        has_triggers_ |= has_insert_triggers(step.target);
        filled_at_commit_.merge(filled_at_commit(step.target));
        step.job.stores = steps_.front().job.stores;
        step.job.frozen = spec.freeze;
        step.target.rows_at_end = [this](Oid table) { return rows_at_end(table); };
        step.job.table = name;
        step.job.seed = generate::named_seed(request_.seed, name);
        step.job.name = request_.name;
        step.job.job_of = [this](Oid table) {
            const Step* parent = step_of(table);
            return parent == nullptr || parent->written ? nullptr : &parent->job;
        };
        step.job.parent_rows = [this](const ForeignKey& key) { return planned_rows(key.parent); };
    }

    std::int64_t planned_rows(Oid table) {
        const Step* step = step_of(table);
        const __int128_t rows =
            __int128_t{existing(table)} + (step == nullptr ? 0 : step->job.rows);
        return static_cast<std::int64_t>(std::min<__int128_t>(rows, generate::kMaxCombinations));
    }

    std::int64_t rows_at_end(Oid table) {
        const Step* step = step_of(table);
        if (step != nullptr && (step->target.oid() != table || (step->target.per && !step->sized)))
            throw generate::invalid(
                concat("the rows of ", pg::qualified_name(table), " cannot be counted ahead"));
        return planned_rows(table);
    }

    // That fills a table or a partition; null if none does.
    Step* step_of(Oid table) const {
        while (!by_oid_.contains(table) && pg::call(get_rel_relispartition, table))
            table = pg::call(get_partition_parent, table, true);
        return by_oid_.contains(table) ? by_oid_.at(table) : nullptr;
    }

    // None is inferred that would make a cycle, or that has no row to refer to.
    void infer_keys(Step& step) {
        Target& target = step.target;
        for (const std::size_t position : target.all_columns()) {
            const populate::TargetColumn& column = target.columns[position];
            const auto has_it = [&](const ForeignKey& key) {
                return populate::contains(key.columns, position);
            };
            const bool asked = is_call(without_nulls(column.expression()), "reference");
            if (column.computed || column.keeps_default || (column.supplied() && !asked) ||
                std::ranges::any_of(target.foreign_keys, has_it) ||
                !populate::DefaultGenerator{column.type, step.rules.limits[position]}.is_free())
                continue;
            const Oid oid = likely_parent(target, column);
            const Step* parent = oid == InvalidOid ? nullptr : step_of(oid);
            if (parent != nullptr ? parent != &step && !ancestors(*parent).contains(&step)
                                  : oid != InvalidOid && existing(oid) > 0)
                target.add_undeclared_key(position, oid, "");
        }
    }

    void join_parent(const Step& step) const {
        if (!step.target.per) return;
        if (Step* parent = step_of(step.target.foreign_key_of(step.target.per->column).parent))
            parent->target.children.emplace(step.target.name(), &step.target);
    }

    // Its rows are computed while those of some of its parents are not written yet.
    void await_parents(const Step& step, std::set<const Step*>& seen) const {
        if (!seen.insert(&step).second) return;
        pg::call(check_stack_depth);
        for (const ForeignKey& key : step.target.foreign_keys) {
            Step* parent = step_of(key.parent);
            if (parent == nullptr || key.closing) continue;
            for (const std::string& name : key.parent_columns)
                parent->target.columns[parent->target.position(name)].foreseen = true;
            await_parents(*parent, seen);
        }
    }

    // A column that the caller's generators read from another row gets a generator too.
    void foresee_reads(const Step& step) const {
        const Target& target = step.target;
        for (const generate::Name& name : target.read_by_any()) {
            if (name.is_plain() || name.function == generate::kLineNumber) continue;
            type_of(target, name);
            Step* other =
                step_of(name.function.empty() ? target.foreign_key_of(name.column).parent
                                              : target.children.find(name.column)->second->oid());
            if (other == nullptr) continue;
            const generate::ColumnText* helper =
                name.function.empty() ? nullptr : other->target.find_helper(name.attribute);
            for (const generate::Name& read : helper != nullptr
                                                  ? other->target.read_by({}, {helper, 1})
                                                  : std::vector<generate::Name>{{name.attribute}}) {
                if (read.is_plain() && !read.column.empty() &&
                    other->target.find_helper(read.column) == nullptr)
                    other->target.columns[other->target.position(read.column)].foreseen = true;
            }
            if (name.function.empty()) continue;
            other->aggregated = other->precomputed = true;
            std::set<const Step*> seen;
            await_parents(*other, seen);
        }
    }

    // ---- Order

    // The parent, if it is another table that is still to be filled.
    Step* pending(const Step& child, const ForeignKey& key) const {
        Step* parent = step_of(key.parent);
        return parent != nullptr && parent != &child && !parent->placed ? parent : nullptr;
    }

    std::set<const Step*> ancestors(const Step& step) const {
        std::set<const Step*> found;
        for (std::vector open{&step}; !open.empty();) {
            pg::check_interrupts();
            const Step* child = open.back();
            open.pop_back();
            for (const ForeignKey& key : child->target.foreign_keys) {
                const Step* parent = pending(*child, key);
                if (parent != nullptr && found.insert(parent).second) open.push_back(parent);
            }
        }
        return found;
    }

    // How badly a parent's own keys serve to close the cycle, if `opening` is to use a forecast of
    // it.
    int cost_of_closing(const Step& parent, const ForeignKey& opening) const {
        int cost = 0;
        for (const ForeignKey& key : parent.target.foreign_keys) {
            if (parent.precomputed || pending(parent, key) == nullptr) continue;
            std::size_t awaited = 0;
            for (const std::size_t position : key.columns) {
                const populate::TargetColumn& column = parent.target.columns[position];
                if (std::ranges::count(opening.parent_columns, column.name) > 0) {
                    ++awaited;
                } else {
                    cost += 1 + (column.not_null ? 2 : 0) + (column.key ? 4 : 0);
                }
            }
            if (awaited == key.columns.size()) cost += 1000;
        }
        return cost;
    }

    // A table whose parents are all filled or, failing that, the best start of a cycle that waits
    // for nothing outside itself.
    Step& next() {
        // One that may aggregate its children goes late, so that their other parents are written.
        for (const bool late : {false, true}) {
            for (Step& step : steps_) {
                const auto waits = [&](const ForeignKey& key) {
                    return pending(step, key) != nullptr;
                };
                if (!step.placed && (late || step.target.children.empty()) &&
                    std::ranges::none_of(step.target.foreign_keys, waits))
                    return step;
            }
        }
        Step* best = nullptr;
        std::pair<std::size_t, int> least;
        for (Step& step : steps_) {
            if (step.placed) continue;
            std::set<const Step*> above = ancestors(step);
            if (!above.contains(&step)) continue;
            std::pair cost(above.size(), 0);
            for (const ForeignKey& key : step.target.foreign_keys) {
                if (const Step* parent = pending(step, key))
                    cost.second += cost_of_closing(*parent, key);
            }
            if (best == nullptr || cost < least) std::tie(best, least) = std::tuple(&step, cost);
        }
        if (best == nullptr) throw std::logic_error("tables wait for each other without a cycle");
        return *best;
    }

    // Whether other rows refer to all of its columns.
    bool identifies(const Step& step, const ForeignKey& key) const {
        return std::ranges::all_of(key.columns, [&](std::size_t column) {
            return std::ranges::any_of(steps_, [&](const Step& child) {
                return std::ranges::any_of(child.target.foreign_keys, [&](const ForeignKey& other) {
                    return step_of(other.parent) == &step &&
                           std::ranges::count(other.parent_columns,
                                              step.target.columns[column].name) > 0;
                });
            });
        });
    }

    // A forecast may depend on tables that are filled later only through its own key, and those are
    // then forecast too. `path` has the tables that wait for this one in that way.
    void foresee(Step& parent, const ForeignKey& key, std::vector<const Step*> path) {
        pg::call(check_stack_depth);
        for (const std::string& name : key.parent_columns)
            parent.target.columns[parent.target.position(name)].awaited = true;
        if (std::exchange(parent.precomputed, true)) return;
        path.push_back(&parent);
        for (ForeignKey& own : parent.target.foreign_keys) {
            Step* above = pending(parent, own);
            if (above == nullptr) continue;
            own.closing = !identifies(parent, own) || std::ranges::count(path, above) > 0;
            if (!own.closing) foresee(*above, own, path);
        }
    }

    void place(Step& step) {
        for (ForeignKey& key : step.target.foreign_keys) {
            Step* parent = pending(step, key);
            key.ahead = parent != nullptr;
            if (key.ahead) foresee(*parent, key, {});
        }
        step.placed = true;
        order_.push_back(&step);
    }

    // ---- Sizes

    // An estimate, if some of the parents are there already.
    static void count_lines(Step& step) {
        if (!step.target.per) return;
        const std::int64_t parents =
            step.job.parent_rows(step.target.foreign_key_of(step.target.per->column));
        step.job.rows = std::max<std::int64_t>(
            populate::ChildLines(*step.target.per, parents, step.job.seed).total(), 1);
    }

    // Where the room for rows is known now, the count is settled now. Elsewhere the load finds it.
    void fit_rows(Step& step) const {
        populate::Job& job = step.job;
        populate::Keys keys(step.target, step.rules, job.range(), job.parent_rows);
        bool known = !keys.passes_over() && !has_triggers_;
        std::vector<std::uint64_t> sizes;
        for (const populate::Source& source : keys.sources) {
            const ForeignKey& key = *source.key;
            sizes.push_back(job.parent_rows(key));
            const Step* parent = step_of(key.parent);
            if (parent == &step) continue;
            known &= parent == nullptr || key.closing ||
                     (!key.ahead && !parent->job.or_fewer && !parent->target.per &&
                      parent->target.oid() == key.parent);
            known &= key.closing || counts_keys(key);
            if (source.one_to_one && step.target.forbids_null(source.filled()))
                limit(job,
                      {std::max<std::int64_t>(job.parent_rows(key) - job.existing, 0), key.name});
        }
        if (const auto numbers = room_in_sequences(step.target, job.range().first))
            limit(job, *numbers);
        const std::optional<populate::Keys::Room> room = keys.assign(sizes, 0);
        if (room && known && job.existing == 0) limit(job, *room);
        job.or_fewer &=
            (room && (!known || job.existing > 0)) || has_triggers_ || keys.has_partial_key();
    }

    static void limit(populate::Job& job, const populate::Keys::Room& room) {
        if (job.rows <= room.rows) return;
        if (!job.or_fewer) throw no_room(job, room.key, room.rows, true);
        populate::report_fewer(job.target, room.rows, job.rows, room.key);
        job.rows = room.rows;
    }

    PlanRequest request_;
    Target::Access access_;
    std::map<std::string, Oid> tables_;
    std::map<Oid, std::int64_t> existing_;
    std::deque<Step> steps_;
    std::map<Oid, Step*> by_oid_;
    std::vector<Step*> order_;
    bool has_triggers_ = false;
    bool undisturbed_ = true;
    std::set<std::string> filled_at_commit_;
};

Datum plan_tables(pg::Call& call, bool several, Target::Access access) {
    const bool writes = access == Target::Access::write;
    Schemas schemas = Schemas::next_of(call, several);
    const std::int64_t rows = generate::row_count(call.next_required("rows"));
    TableSpecs specs = read_specs(call.next_required("tables"));
    PlanRequest request{std::move(schemas), rows, std::move(specs),
                        writes ? call.next_required("seed") : 0,
                        writes ? "populate_schema" : "plan_schema"};
    if (!writes) return to_jsonb(Plan(std::move(request), access).specs());
    pg::Rows result(call);
    fill_tables(std::move(request), [&](Oid table, std::uint64_t inserted) {
        result.add({ObjectIdGetDatum(table), pg::bigint_datum(inserted)});
    });
    return pg::Rows::done();
}

}  // namespace

void fill_tables(PlanRequest request, const Report& report) {
    Plan(std::move(request), Target::Access::write).run(report);
}

// quarry.plan_schema(schema, rows, tables)
QUARRY_FUNCTION(plan_schema) { return plan_tables(call, false, Target::Access::read); }

// quarry.plan_schemas(schemas, rows, tables)
QUARRY_FUNCTION(plan_schemas) { return plan_tables(call, true, Target::Access::read); }

// quarry.populate_schema(schema, rows, tables, seed)
QUARRY_FUNCTION(populate_schema) { return plan_tables(call, false, Target::Access::write); }

// quarry.populate_schemas(schemas, rows, tables, seed)
QUARRY_FUNCTION(populate_schemas) { return plan_tables(call, true, Target::Access::write); }

}  // namespace quarry::schema
