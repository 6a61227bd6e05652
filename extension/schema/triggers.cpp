#include "extension/schema/triggers.h"

#include "extension/pg/subtransaction.h"
#include "extension/populate/appending.h"

extern "C" {
#include <catalog/pg_trigger.h>
#include <catalog/pg_type_d.h>
#include <commands/trigger.h>
}

namespace quarry::schema {
namespace {

// Each row that is tried by itself takes a transaction ID.
constexpr std::int64_t kMaxTriedAlone = 100'000;

struct InsertTrigger {
    std::string function;
    bool may_change_rows;
};

std::map<std::string, InsertTrigger> insert_triggers(const populate::Target& target) {
    std::map<std::string, InsertTrigger> found;
    for (const pg::OpenRelation& leaf : leaves_of(target)) {
        for (const Trigger& trigger : populate::triggers_of(leaf->trigdesc)) {
            const bool checks_a_key =
                trigger.tgfoid < FirstNormalObjectId && trigger.tgconstraint != InvalidOid;
            if (!TRIGGER_FOR_INSERT(trigger.tgtype) || checks_a_key ||
                trigger.tgenabled == TRIGGER_DISABLED)
                continue;
            found[trigger.tgname] = {
                pg::identifier(pg::call(get_func_name, trigger.tgfoid)),
                TRIGGER_FOR_BEFORE(trigger.tgtype) && TRIGGER_FOR_ROW(trigger.tgtype)};
        }
    }
    return found;
}

// Quoted, and joined by "or".
std::string changing_triggers(const populate::Target& target) {
    std::string names;
    for (const auto& [name, trigger] : insert_triggers(target)) {
        if (trigger.may_change_rows) names += concat(names.empty() ? "" : " or ", pg::quoted(name));
    }
    return names;
}

// The one whose function is outermost in the error's context, or else those that may have made a
// row break a constraint. Empty if no trigger is to blame.
std::string trigger_behind(const populate::Target& target, const ErrorData& error) {
    const std::string_view context = error.context == nullptr ? "" : error.context;
    std::pair<std::size_t, std::string> outermost;
    for (const auto& [name, trigger] : insert_triggers(target)) {
        for (const char before : {' ', '.'}) {
            const std::size_t at = context.rfind(concat(before, trigger.function, "()"));
            if (at != std::string_view::npos && at >= outermost.first)
                outermost = {at, pg::quoted(name)};
        }
    }
    const bool of_a_row =
        ERRCODE_TO_CATEGORY(error.sqlerrcode) == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION &&
        error.table_name != nullptr;
    return outermost.second.empty() && of_a_row ? changing_triggers(target) : outermost.second;
}

void warn_of_refusal(const populate::Job& job, std::uint64_t written, const std::string& trigger,
                     const char* reason) {
    const std::string table = pg::qualified_name(job.target.oid());
    pg::report(WARNING, {sqlstate::warning,
                         {written == 0 ? concat("table ", table, " is left empty, since trigger ",
                                                trigger, " refuses its generated rows")
                                       : concat("table ", table, " gets ", counted(written, "row"),
                                                ", since trigger ", trigger, " refuses the others"),
                          reason, "Give its columns generators that the trigger accepts."}});
}

}  // namespace

bool has_insert_triggers(const populate::Target& target) {
    return !insert_triggers(target).empty();
}

std::set<std::string> filled_at_commit(const populate::Target& target) {
    std::set<std::string> names;
    for (const Trigger& trigger : populate::triggers_of(target.relation()->trigdesc)) {
        if (!trigger.tginitdeferred || !TRIGGER_FOR_INSERT(trigger.tgtype) ||
            trigger.tgisinternal || trigger.tgenabled == TRIGGER_DISABLED)
            continue;
        pg::run_query(
            concat(
                R"(SELECT pg_catalog.lower((pg_catalog.regexp_matches(prosrc, '[[:<:]]insert[[:space:]]+into[[:space:]]+(?:[[:alnum:]_]+[.])?([[:alnum:]_]+)', 'gi'))[1]))",
                " FROM pg_catalog.pg_proc WHERE oid OPERATOR(pg_catalog.=) '", trigger.tgfoid, "'"),
            [&](std::span<const pg::Value> row) {
                names.insert(pg::text_of(row[0].value_or(0), TEXTOID));
            });
    }
    return names;
}

std::uint64_t load_accepted(const populate::Job& job, ParseState* checked) {
    std::uint64_t written = 0;
    ErrorData* error = pg::attempt([&] {
        populate::Load load(job, checked, populate::Locking::always);
        load.finish();
        written = load.written();
    });
    if (error == nullptr) {
        // A trigger may also drop rows, or send them to a child table.
        if (written == 0 && !changing_triggers(job.target).empty() && job.existing == 0 &&
            populate::count_rows(job.target.oid()) == 0)
            warn_of_refusal(job, 0, changing_triggers(job.target), "");
        return written;
    }
    const std::string trigger = trigger_behind(job.target, *error);
    if (trigger.empty()) pg::throw_on(error);
    populate::Job some = job;
    some.rows = std::min(job.rows, kMaxTriedAlone);
    written = has_transition_table(job.target) ? 0 : insert_accepted_rows(some, *checked);
    warn_of_refusal(job, written, trigger, error->message);
    return written;
}

}  // namespace quarry::schema
