// quarry.plan_schema and quarry.populate_schema: a schema's tables, their generators and sizes.
#include "extension/schema/plan.h"

#include "extension/populate/appending.h"
#include "extension/populate/choosing.h"
#include "extension/populate/default_generator.h"
#include "extension/populate/related_rows.h"
#include "extension/schema/filling.h"
#include "extension/schema/order.h"
#include "extension/schema/triggers.h"
#include "extension/schema/undeclared_keys.h"

namespace quarry::schema {
namespace {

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
        for (Step& step : steps_.all) for_table(step.job.table, [&] { infer_keys(step); });
        for (Step& step : steps_.all) for_table(step.job.table, [&] { join_parent(step); });
        put_in_order(steps_);
        for (Step* step : steps_.order) for_table(step->job.table, [&] { foresee_reads(*step); });
        for (Step* step : steps_.order) {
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
        for (const Step* step : steps_.order) {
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
        fill(steps_, report);
        for (const auto& [name, oid] : tables_) {
            if (!steps_.by_oid.contains(oid)) report(oid, 0);
        }
    }

private:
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
        Step& step = steps_.all.emplace_back(oid, access_);
        steps_.by_oid[oid] = &step;
        step.target.name_generators(spec.columns);
        if (access_ == Target::Access::write) step.target.require_insert();
        step.job.rows = rows_asked(name);
        step.target.per = spec.per;
        step.optional = step.job.or_fewer = !spec.per && (spec.or_fewer || !spec.rows);
        existing_[oid] = step.job.existing = rows_before(step.target, step.job.rows);
        steps_.has_triggers |= has_insert_triggers(step.target);
        steps_.filled_at_commit.merge(filled_at_commit(step.target));
        step.job.stores = steps_.all.front().job.stores;
        step.job.frozen = spec.freeze;
        step.target.rows_at_end = [this](Oid table) { return rows_at_end(table); };
        step.job.table = name;
        step.job.seed = generate::named_seed(request_.seed, name);
        step.job.name = request_.name;
        step.job.job_of = [this](Oid table) {
            const Step* parent = steps_.of(table);
            return parent == nullptr || parent->written ? nullptr : &parent->job;
        };
        step.job.parent_rows = [this](const ForeignKey& key) { return planned_rows(key.parent); };
    }

    std::int64_t planned_rows(Oid table) {
        const Step* step = steps_.of(table);
        const __int128_t rows =
            __int128_t{existing(table)} + (step == nullptr ? 0 : step->job.rows);
        return static_cast<std::int64_t>(std::min<__int128_t>(rows, generate::kMaxCombinations));
    }

    std::int64_t rows_at_end(Oid table) {
        const Step* step = steps_.of(table);
        if (step != nullptr && (step->target.oid() != table || (step->target.per && !step->sized)))
            throw generate::invalid(
                concat("the rows of ", pg::qualified_name(table), " cannot be counted ahead"));
        return planned_rows(table);
    }

    // None is inferred that would make a cycle, or that has no row to refer to.
    void infer_keys(Step& step) {
        Target& target = step.target;
        for (const std::size_t position : target.all_columns()) {
            const populate::TargetColumn& column = target.columns[position];
            const bool asked = is_call(without_nulls(column.expression()), "reference");
            if (column.computed || column.keeps_default || (column.supplied() && !asked) ||
                target.in_foreign_key(position) ||
                !populate::DefaultGenerator{column.type, step.rules.limits[position]}.is_free())
                continue;
            const Oid oid = likely_parent(target, column);
            const Step* parent = oid == InvalidOid ? nullptr : steps_.of(oid);
            if (parent != nullptr ? parent != &step && !ancestors(steps_, *parent).contains(&step)
                                  : oid != InvalidOid && existing(oid) > 0)
                target.add_undeclared_key(position, oid, "");
        }
    }

    void join_parent(const Step& step) const {
        if (!step.target.per) return;
        if (Step* parent = steps_.of(step.target.foreign_key_of(step.target.per->column).parent))
            parent->target.children.emplace(step.target.name(), &step.target);
    }

    // Its rows are computed while those of some of its parents are not written yet.
    void await_parents(const Step& step, std::set<const Step*>& seen) const {
        if (!seen.insert(&step).second) return;
        pg::call(check_stack_depth);
        for (const ForeignKey& key : step.target.foreign_keys) {
            Step* parent = steps_.of(key.parent);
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
                steps_.of(name.function.empty() ? target.foreign_key_of(name.column).parent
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
        bool known = !keys.passes_over() && !steps_.has_triggers;
        std::vector<std::uint64_t> sizes;
        for (const populate::Source& source : keys.sources) {
            const ForeignKey& key = *source.key;
            sizes.push_back(job.parent_rows(key));
            const Step* parent = steps_.of(key.parent);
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
            (room && (!known || job.existing > 0)) || steps_.has_triggers || keys.has_partial_key();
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
    Steps steps_;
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
