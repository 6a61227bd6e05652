// quarry.create_benchmark: runs a row of the view quarry.benchmarks.
#include <cmath>
#include <ranges>

#include "extension/client/activity.h"
#include "extension/pg/query.h"
#include "extension/pg/roles.h"
#include "extension/pg/settings.h"
#include "extension/schema/plan.h"

extern "C" {
#include <catalog/namespace.h>
#include <catalog/pg_type_d.h>
}

namespace quarry::schema {
namespace {

using generate::invalid;

struct Benchmark {
    std::string name;
    std::string ddl;
    TableSpecs plan;
    std::vector<std::string> scaled;  // the tables whose rows grow with the scale
    double least_scale;
    double most_scale;
};

Benchmark benchmark_named(const std::string& name) {
    std::optional<Benchmark> found;
    std::vector<std::string> names;
    const auto text = [](const pg::Value& value) {
        return pg::text_of(value.value_or(0), TEXTOID);
    };
    pg::run_query(
        "SELECT name, ddl, plan, pg_catalog.unnest(scaled_tables), min_scale, max_scale FROM "
        "quarry.benchmarks",
        [&](std::span<const pg::Value> row) {
            if (names.empty() || names.back() != text(row[0])) names.push_back(text(row[0]));
            if (pg_strcasecmp(names.back().c_str(), name.c_str()) != 0) return;
            if (!found) {
                found = {names.back(),
                         text(row[1]),
                         read_specs(row[2].value_or(0)),
                         {},
                         DatumGetFloat8(row[4].value_or(0)),
                         DatumGetFloat8(row[5].value_or(0))};
            }
            found->scaled.push_back(text(row[3]));
        });
    if (found) return std::move(*found);
    throw invalid(concat("there is no benchmark named ", pg::excerpt(name)),
                  concat("The benchmarks are ", pg::joined(names), "."));
}

// The tables keep their proportions, so the smallest of them sets the steps of the scale.
void resize(Benchmark& benchmark, double scale) {
    if (!(scale >= benchmark.least_scale && scale <= benchmark.most_scale)) {
        throw invalid(concat("the scale of ", benchmark.name, " must be from ",
                             generate::shown(benchmark.least_scale), " to ",
                             generate::shown(benchmark.most_scale), ", not ",
                             generate::shown(scale)));
    }
    std::int64_t unit = INT64_MAX;
    for (const std::string& table : benchmark.scaled)
        unit = std::min(unit, benchmark.plan[table].rows.value_or(1));
    const std::int64_t steps = std::llround(scale * static_cast<double>(unit));
    if (unit == 1 && static_cast<double>(steps) != scale)
        throw invalid(concat("the scale of ", benchmark.name, " must be a whole number, not ",
                             generate::shown(scale)));
    for (const std::string& table : benchmark.scaled) {
        std::optional<std::int64_t>& rows = benchmark.plan[table].rows;
        rows = rows.value_or(1) / unit * steps;
    }
}

void set_skew(Benchmark& benchmark, double skew) {
    if (!(skew >= 0) || std::isinf(skew))
        throw invalid(concat("skew must be finite and not negative, not ", generate::shown(skew)));
    bool used = false;
    for (auto& [table, spec] : benchmark.plan) {
        for (generate::ColumnText& column : spec.columns) {
            if (column.name != "_skew") continue;
            column.text = pg::call(psprintf, "'%.17g'::float8", skew);
            used = true;
        }
    }
    if (!used && skew != 0)
        pg::notice(concat(benchmark.name, " has no foreign key that skew could change"));
}

// Makes it the schema in which names are created and found.
Oid enter_schema(const std::string& name) {
    const auto find = [&] { return pg::call(get_namespace_oid, name.c_str(), true); };
    if (find() == InvalidOid) pg::run_query("CREATE SCHEMA " + pg::identifier(name));
    pg::require_schema(find());
    pg::Settings::set("search_path", pg::identifier(name) + ", pg_temp");
    const List* path = pg::call(fetch_search_path, false);
    if (path == NIL || linitial_oid(path) != find())
        throw invalid(concat("a benchmark cannot be made in a schema named ", pg::excerpt(name)));
    return find();
}

// Children go first. A partitioned table is always permanent, and so are those that it refers to.
void stop_logging(Oid schema, const TableSpecs& plan) {
    const std::string names = pg::joined(plan | std::views::keys, pg::literal);
    const pg::Settings settings;
    pg::Settings::set("search_path", "pg_catalog, pg_temp");
    std::vector<Oid> tables;
    pg::run_query(concat("SELECT coalesce(p.relid::oid, c.oid) FROM pg_class c LEFT JOIN "
                         "pg_partition_tree(c.oid) p ON true"
                         " WHERE relnamespace = '",
                         schema, "' AND relname IN (", names,
                         ") AND p.isleaf IS NOT false AND NOT EXISTS (SELECT FROM pg_constraint "
                         "JOIN pg_class child"
                         " ON child.oid = conrelid WHERE confrelid = c.oid AND child.relkind = "
                         "'p') ORDER BY c.oid DESC"),
                  [&](std::span<const pg::Value> row) {
                      tables.push_back(DatumGetObjectId(row[0].value_or(0)));
                  });
    for (const Oid table : tables)
        pg::run_query(concat("ALTER TABLE ", pg::qualified_name(table), " SET UNLOGGED"));
}

}  // namespace

// quarry.create_benchmark(name, scale, schema, seed, skew, unlogged)
QUARRY_FUNCTION(create_benchmark) {
    Benchmark benchmark = benchmark_named(pg::text_of(call.next_required("name"), TEXTOID));
    resize(benchmark, DatumGetFloat8(call.next_required("scale")));
    const std::string name = call.next_name().value_or(benchmark.name);
    const std::uint64_t seed = call.next_required("seed");
    set_skew(benchmark, DatumGetFloat8(call.next_required("skew")));
    const bool unlogged = DatumGetBool(call.next_required("unlogged"));

    client::Activity activity("create_benchmark", "creating tables");
    const pg::Settings settings;
    const Oid schema = enter_schema(name);
    pg::run_query(benchmark.ddl);
    if (unlogged) stop_logging(schema, benchmark.plan);
    pg::Rows result(call);
    std::vector<Oid> filled;
    fill_tables({{{schema}, false}, 0, benchmark.plan, seed, "create_benchmark"},
                [&](Oid table, std::uint64_t rows) {
                    if (!benchmark.plan.contains(pg::call(get_rel_name, table))) return;
                    result.add({ObjectIdGetDatum(table), pg::bigint_datum(rows)});
                    filled.push_back(table);
                });
    activity.begin("analyzing", 0);
    pg::run_query("ANALYZE " +
                  pg::joined(filled, [](Oid table) { return pg::qualified_name(table); }));
    return pg::Rows::done();
}

}  // namespace quarry::schema
