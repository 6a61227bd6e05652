#include "extension/schema/document.h"

#include "extension/pg/query.h"
#include "extension/pg/relation.h"
#include "extension/pg/roles.h"

extern "C" {
#include <catalog/dependency.h>
}

namespace quarry::schema {
namespace {

using generate::each_member;
using generate::invalid;

constexpr const char* kForm =
    R"(Write {"table": {"rows": 1000, "columns": {"name": "generator", ...}}, ...}.)";

TableSpec read_spec(const pg::Json& entry) {
    TableSpec spec;
    each_member(entry, "its entry", kForm, [&](const std::string& name, const pg::Json& json) {
        const JsonbValue& value = json.value();
        if (name == "rows") {
            if (value.type != jbvNumeric) throw invalid("rows must be a JSON number", kForm);
            spec.rows = generate::row_count(PointerGetDatum(value.val.numeric));
        } else if (name == "or_fewer") {
            if (value.type != jbvBool) throw invalid("or_fewer must be true or false");
            spec.or_fewer = value.val.boolean;
        } else if (name == "columns") {
            spec.columns = generate::column_texts(json);
        } else {
            throw invalid(
                concat(pg::excerpt(name), R"( is none of "rows", "or_fewer" and "columns")"),
                kForm);
        }
    });
    return spec;
}

}  // namespace

TableSpecs read_specs(Datum jsonb) {
    TableSpecs specs;
    each_member(generate::json_value(jsonb), "tables", kForm,
                [&](const std::string& name, const pg::Json& entry) {
                    for_table(name, [&] { specs[name] = read_spec(entry); });
                });
    return specs;
}

Datum to_jsonb(const std::vector<generate::ColumnText>& columns) {
    pg::JsonText out;
    return write_columns(columns, out).jsonb();
}

Datum to_jsonb(const TableSpecs& specs) {
    pg::JsonText out;
    out.open('{');
    for (const auto& [name, spec] : specs) {
        out.key(name).open('{').key("rows").count(
            static_cast<std::uint64_t>(spec.rows.value_or(0)));
        if (spec.or_fewer) out.key("or_fewer").boolean(true);
        write_columns(spec.columns, out.key("columns")).close('}');
    }
    return out.close('}').jsonb();
}

std::map<std::string, Oid> tables_in(Oid schema) {
    pg::guard([&] {
        if (get_namespace_name(schema) != nullptr) return;
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
                errmsg("schema with OID %u does not exist", schema));
    });
    pg::require_schema(schema);
    std::map<std::string, Oid> tables;
    pg::run_query(
        concat("SELECT oid, relname, relkind FROM pg_catalog.pg_class WHERE NOT relispartition AND "
               "relnamespace OPERATOR(pg_catalog.=) '",
               schema, "'"),
        [&](std::span<const pg::Value> row) {
            const Oid oid = DatumGetObjectId(row[0].value_or(0));
            const char kind = DatumGetChar(row[2].value_or(0));
            if ((kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE) &&
                oid >= FirstNormalObjectId &&
                pg::call(getExtensionOfObject, RelationRelationId, oid) == InvalidOid) {
                tables.emplace(DatumGetCString(row[1].value_or(PointerGetDatum(""))), oid);
            }
        });
    return tables;
}

void for_table(const std::string& name, const std::function<void()>& work) {
    const std::string quoted = pg::excerpt(name);
    const auto names_it = [&](std::string_view message) {
        return !message.starts_with("column") && message.find(quoted) != std::string_view::npos;
    };
    try {
        work();
    } catch (const Error& error) {
        const std::string_view message = error.what();
        if (names_it(message)) throw;
        throw Error(error.sqlstate(), {concat("table ", quoted, ": ", message), error.text().detail,
                                       error.text().hint});
    } catch (const pg::ServerError&) {
        const ErrorData& error = *pg::detail::pending_error;
        if (!names_it(error.message) && error.sqlerrcode != ERRCODE_INSUFFICIENT_PRIVILEGE)
            pg::name_subject("table " + quoted);
        throw;
    }
}

}  // namespace quarry::schema
