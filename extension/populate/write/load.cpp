// quarry.populate, and the load that it shares with quarry.populate_schema.
#include "extension/populate/write/load.h"

#include "extension/populate/appending.h"
#include "extension/populate/choosing.h"
#include "extension/populate/write/shards.h"

extern "C" {
#include <executor/executor.h>
}

namespace quarry::populate {
namespace {

// Fewer rows are inserted too soon to be worth further locks.
constexpr std::int64_t kMinRowsForLocks = 10000;

Columns columns_of(const Job& job, const std::string& constraint) {
    Columns found;
    const auto add = [&](const std::string& name, const Columns& columns) {
        for (const std::size_t column : columns) {
            if (name == constraint && !contains(found, column)) found.push_back(column);
        }
    };
    for (const Rule& rule : job.rules.all) add(rule.name, rule.columns);
    for (const auto& [name, columns] : job.target.constrained) add(name, columns);
    for (const ForeignKey& key : job.target.foreign_keys) add(key.name, key.columns);
    return found;
}

// The argument that names these columns, with the generators that they have now.
std::string advice(const Job& job, const Columns& columns) {
    std::vector<generate::ColumnText> texts;
    for (const std::size_t position : columns) {
        const TargetColumn& column = job.target.columns[position];
        if (!column.computed) texts.push_back({column.name, pg::clipped(column.shown())});
    }
    if (texts.empty()) return "";
    pg::JsonText json;
    if (job.job_of) json.open('{').key(job.table).open('{').key("columns");
    write_columns(texts, json);
    if (job.job_of) json.close('}').close('}');
    return concat("Write generators that satisfy it in the place of these: ",
                  job.job_of ? "tables" : "columns", " => ", pg::literal(json.text()));
}

// For the error that PostgreSQL has raised, if a constraint of the table did.
void advise_pending(const Job& job) {
    ErrorData* const error = pg::detail::pending_error;
    if (ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
        error->hint != nullptr)
        return;
    Columns columns;
    if (error->constraint_name != nullptr || error->sqlerrcode == ERRCODE_CHECK_VIOLATION) {
        columns = columns_of(job, error->constraint_name == nullptr ? "" : error->constraint_name);
    } else if (error->column_name != nullptr) {
        const auto found =
            std::ranges::find(job.target.columns, error->column_name, &TargetColumn::name);
        if (found != job.target.columns.end())
            columns.push_back(found - job.target.columns.begin());
    }
    // Wording it calls only functions that take no lock and read no catalog.
    pg::detail::pending_error = nullptr;
    const std::string hint = advice(job, columns);
    if (!hint.empty())
        error->hint = pg::call(MemoryContextStrdup, error->assoc_context, hint.c_str());
    pg::detail::pending_error = error;
}

// Frozen rows would survive a rollback, unless their file goes with it.
void require_new(const Target& target) {
    const SubTransactionId own = GetCurrentSubTransactionId();
    for (const pg::OpenRelation& leaf : leaves_of(target)) {
#if PG_VERSION_NUM >= 160000
        if (leaf->rd_createSubid == own || leaf->rd_newRelfilelocatorSubid == own) continue;
#else
        if (leaf->rd_createSubid == own || leaf->rd_newRelfilenodeSubid == own) continue;
#endif
        throw Error(
            sqlstate::object_not_in_prerequisite_state,
            {.message = concat("cannot freeze the rows of ", pg::name_of(leaf.get())),
             .hint = "Create or truncate it in the same transaction, after any savepoint."});
    }
}

}  // namespace

void report_fewer(const Target& target, std::int64_t rows, std::int64_t asked,
                  const std::string& constraint) {
    pg::notice(concat(pg::name_of(target.relation()), " gets ", counted(rows, "row"),
                      " instead of ", asked, ", since ", pg::quoted(constraint),
                      " has too few possible values"));
}

bool WaitingIndexes::may_be_needed_by(const Job& job) {
    const auto calls = [](void* expression) { return pg::call(calls_users_code, expression); };
    return std::ranges::any_of(job.target.columns,
                               [&](const TargetColumn& column) {
                                   return !column.supplied() && calls(column.default_value);
                               }) ||
           std::ranges::any_of(job.rules.all, [&](const Rule& rule) {
               return calls(rule.expression) || calls(rule.of_domain);
           });
}

void WaitingIndexes::add(const Job& job, const Leaves& leaves) {
    owners_.push_back(
        {&job, pg::call(get_namespace_name, RelationGetNamespace(job.target.relation()))});
    for (const pg::OpenRelation& leaf : leaves) leaves_.emplace_back(RelationGetRelid(leaf.get()));
    set_indexes_valid(leaves, false);
}

void WaitingIndexes::build() {
    if (owners_.empty()) return;
    const std::vector<Owner> owners = std::exchange(owners_, {});
    const Leaves leaves = std::exchange(leaves_, Leaves());
    const client::Activity activity(owners.front().job->name, "building indexes");
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    set_indexes_valid(leaves, true);
    try {
        build_indexes(leaves);
    } catch (const pg::ServerError&) {
        const char* schema = pg::detail::pending_error->schema_name;
        for (const Owner& owner : owners) {
            if (schema != nullptr && owner.schema == schema) advise_pending(*owner.job);
        }
        throw;
    }
}

template <typename Work>
void Load::advising(const Work& work) const {
    try {
        work();
    } catch (const Unmet& error) {
        throw Error(error.sqlstate(),
                    {error.what(), "", advice(job_, columns_of(job_, error.constraint))});
    } catch (const pg::ServerError&) {
        advise_pending(job_);
        throw;
    }
}

Load::Load(const Job& job, ParseState* checked, Locking locking, WaitingIndexes* waiting)
    : job_(job), checks_(job, locking) {
    const pg::Scratch::Use use(memory_);
    advising([&] { write(checked, locking, waiting); });
}

void Load::write(ParseState* checked, Locking locking, WaitingIndexes* others) {
    WaitingIndexes own;
    WaitingIndexes& waiting = others != nullptr ? *others : own;
    const Target& target = job_.target;
    // An enclosing query may be reading the table through an index.
    const bool in_use = target.relation()->rd_refcnt > 1;
    if (job_.frozen) require_new(target);
    Rows rows(job_, Purpose::writing);
    checks_.take_on(rows);
    if (checks_.leaves_any_to_triggers()) waiting.build();

    const CommandId command = pg::call(GetCurrentCommandId, true);
    const std::unique_ptr<Partitions> pages = leaves_for_pages(job_, checks_);
    const bool held = checks_.triggers_look_ahead();
    bool late = false;
    if (pages || ((held || !checks_.empty()) && !has_transition_table(target))) {
        Statement& statement = statement_.emplace(*checked);
        late = pages && !in_use && job_.rows >= kMinRowsForLocks &&
               claim_indexes(target.relation(), pages->leaves(), locking);
        if (pages) {
            write_pages(job_, *pages, statement, rows, !late);
        } else {
            pg::call(ExecOpenIndices, statement.result(), false);
        }
        written_ = pages ? rows.made() : insert_rows(target, statement, checks_, rows);
    } else {
        written_ = copy_rows(target, checked, rows);
    }
    undisturbed_ = pg::call(GetCurrentCommandId, false) == command;
    checks_.note_end(rows);
    if (late) waiting.add(job_, pages->leaves());
    own.build();
    checks_.verify(false);
    if (statement_ && !held) {
        statement_->end();
        statement_.reset();
    }
    job_.sequences->finish(target);
    if (job_.or_fewer && rows.made() < job_.rows)
        report_fewer(target, rows.made(), job_.rows, rows.limit());
}

void Load::finish() {
    advising([&] {
        checks_.verify(true);
        if (statement_) statement_->end();
    });
}

std::uint64_t load(const Job& job) {
    // Other sessions may be loading other ranges of rows.
    const Locking locking = job.rows < kMinRowsForLocks               ? Locking::never
                            : job.first_row || !ends_with_statement() ? Locking::owned
                                                                      : Locking::briefly;
    Load own(job, job.target.require_insert(), locking);
    own.finish();
    return own.written();
}

// quarry.populate(target, rows, columns, seed, first_row)
QUARRY_FUNCTION(populate) {
    const Oid oid = DatumGetObjectId(call.next_required("target"));
    const std::int64_t rows = generate::row_count(call.next_required("rows"));
    Target target(oid, Target::Access::write);
    target.name_generators(
        generate::column_texts(generate::json_value(call.next_required("columns"))));
    const std::uint64_t seed = call.next_required("seed");
    const pg::Value first = call.next();
    target.require_insert();

    const client::Activity activity("populate", "counting");
    target.rows_at_end = [&](Oid table) { return count_rows(table) + (table == oid ? rows : 0); };
    Rules rules(target);
    const Job job{.target = target,
                  .rules = rules,
                  .rows = rows,
                  .existing = first ? 0 : rows_before(target, rows),
                  .first_row = first ? std::optional(DatumGetInt64(*first)) : std::nullopt,
                  .seed = seed,
                  .parent_rows = [](const ForeignKey& key) { return count_rows(key.parent); }};
    choose_generators(target, rules, job, Style::plain);
    const std::optional<std::uint64_t> written = shards::populate_by_ranges(job);
    return pg::bigint_datum(written ? *written : load(job));
}

}  // namespace quarry::populate
