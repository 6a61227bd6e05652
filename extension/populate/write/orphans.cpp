#include "extension/populate/write/orphans.h"

#include "extension/pg/query.h"
#include "extension/pg/settings.h"

extern "C" {
#include <access/xact.h>
#include <catalog/pg_collation.h>
#include <lib/stringinfo.h>
#include <utils/snapmgr.h>
#include <utils/syscache.h>
}

namespace quarry::populate {
namespace {

// Raises PostgreSQL's errors.
const char* collation_name(Oid collation) {
    HeapTuple tuple = SearchSysCache1(COLLOID, ObjectIdGetDatum(collation));
    if (tuple == nullptr) elog(ERROR, "cache lookup failed for collation %u", collation);
    const auto& row = *reinterpret_cast<Form_pg_collation>(GETSTRUCT(tuple));
    const char* name =
        quote_qualified_identifier(get_namespace_name(row.collnamespace), NameStr(row.collname));
    ReleaseSysCache(tuple);
    return name;
}

// By the constraint's own operator, and the parent's collation.
std::string equality(const Target& target, const ForeignKey& key, std::size_t place) {
    const TargetColumn& column = target.columns[key.columns[place]];
    const pg::OpenRelation parent(key.parent);
    const FormData_pg_attribute& theirs = attribute_named(parent.get(), key.parent_columns[place]);
    const std::string left = "p." + pg::identifier(key.parent_columns[place]);
    const std::string right = "c." + pg::identifier(column.name);
    return pg::guard([&] {
        StringInfo text = makeStringInfo();
        generate_operator_clause(text, left.c_str(), theirs.atttypid, key.operators[place],
                                 right.c_str(), column.type.oid);
        if (theirs.attcollation != InvalidOid)
            appendStringInfo(text, " COLLATE %s", collation_name(theirs.attcollation));
        return text->data;
    });
}

// Gives xmin, cmin, xmax, tableoid and the key's columns.
std::string orphans_query(const Target& target, const ForeignKey& key) {
    std::string columns;
    std::string checked;
    std::string matches;
    for (std::size_t place = 0; place < key.columns.size(); ++place) {
        const std::string column = "c." + pg::identifier(target.columns[key.columns[place]].name);
        const char* joint = place == 0 ? "" : key.match_full ? " OR " : " AND ";
        columns += ", " + column;
        // IS NOT NULL would look into a composite value.
        checked += concat(joint, column, " IS DISTINCT FROM NULL");
        matches += concat(place == 0 ? "" : " AND ", equality(target, key, place));
    }
    return concat("SELECT c.xmin, c.cmin, c.xmax, c.tableoid", columns, pg::rows_of(target.oid()),
                  " c WHERE (", checked, ") AND NOT EXISTS (SELECT", pg::rows_of(key.parent),
                  " p WHERE ", matches, ")");
}

[[noreturn]] void report(const Target& target, const ForeignKey& key, Oid table,
                         std::span<const pg::Value> values) {
    std::vector<std::string> names;
    std::vector<std::string> texts;
    for (const std::size_t position : key.columns) {
        const TargetColumn& column = target.columns[position];
        const pg::Value value = values[names.size()];
        texts.push_back(value ? pg::text_of(*value, column.type.oid) : "null");
        names.push_back(column.name);
    }
    const std::string detail =
        !std::ranges::all_of(values, &pg::Value::has_value)
            ? "MATCH FULL does not allow mixing of null and nonnull key values."
            : concat("Key (", pg::joined(names), ")=(", pg::joined(texts),
                     ") is not present in table ", pg::quoted(pg::call(get_rel_name, key.parent)),
                     ".");
    const pg::OpenRelation leaf(table);
    pg::guard([&] {
        ereport(ERROR, errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
                errmsg("insert or update on table \"%s\" violates foreign key constraint \"%s\"",
                       RelationGetRelationName(leaf.get()), key.name.c_str()),
                errdetail_internal("%s", detail.c_str()),
                errtableconstraint(leaf.get(), key.name.c_str()));
    });
    std::terminate();
}

}  // namespace

// The latest snapshot shows whether a parent has gone since an older one was taken. A row with an
// xmax may have lost its cmin, and is taken to be new.
void refuse_orphans(const Target& target, const ForeignKey& key, const LoadStart& start) {
    const pg::Settings settings;
    pg::Settings::set("work_mem", concat(maintenance_work_mem));
    pg::Settings::set("hash_mem_multiplier", "1");
    pg::guard([] {
        CommandCounterIncrement();
        PushActiveSnapshot(GetLatestSnapshot());
    });
    ErrorContextCallback* const callers = error_context_stack;
    const auto refuse_if_new = [&](std::span<const pg::Value> row) {
        if (DatumGetTransactionId(row[0].value_or(0)) == start.transaction &&
            (DatumGetCommandId(row[1].value_or(0)) >= start.command ||
             DatumGetTransactionId(row[2].value_or(0)) != InvalidTransactionId)) {
            error_context_stack = callers;  // The query is not the user's.
            report(target, key, DatumGetObjectId(row[3].value_or(0)), row.subspan(4));
        }
    };
    pg::run_query(orphans_query(target, key), refuse_if_new, {.active_snapshot = true});
    pg::call(PopActiveSnapshot);
}

}  // namespace quarry::populate
