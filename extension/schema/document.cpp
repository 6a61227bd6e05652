#include "extension/schema/document.h"

#include "extension/pg/array.h"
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

populate::Per read_per(const pg::Json& rows) {
    constexpr const char* hint = R"(Write "rows": {"per": "column", "count": "generator"}.)";
    const std::optional<pg::Json> column = rows.find("per");
    const std::optional<pg::Json> count = rows.find("count");
    if (!column || !count || generate::column_texts(rows).size() != 2)
        throw invalid(R"(rows per parent need "per" and "count", and nothing else)", hint);
    return {column->string(), count->string_or_number()};
}

TableSpec read_spec(const pg::Json& entry) {
    TableSpec spec;
    each_member(entry, "its entry", kForm, [&](const std::string& name, const pg::Json& json) {
        const JsonbValue& value = json.value();
        if (name == "rows" && json.is_object()) {
            spec.per = read_per(json);
        } else if (name == "rows") {
            if (value.type != jbvNumeric) throw invalid("rows must be a JSON number", kForm);
            spec.rows = generate::row_count(PointerGetDatum(value.val.numeric));
        } else if (name == "or_fewer" || name == "freeze") {
            if (value.type != jbvBool) throw invalid(name + " must be true or false");
            (name == "freeze" ? spec.freeze : spec.or_fewer) = value.val.boolean;
        } else if (name == "columns") {
            spec.columns = generate::column_texts(json);
        } else {
            throw invalid(concat(pg::excerpt(name),
                                 R"( is none of "rows", "or_fewer", "freeze" and "columns")"),
                          kForm);
        }
    });
    return spec;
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
        out.key(name).open('{').key("rows");
        if (spec.per) {
            out.open('{')
                .key("per")
                .string(spec.per->column)
                .key("count")
                .string(spec.per->count)
                .close('}');
        } else {
            out.count(static_cast<std::uint64_t>(spec.rows.value_or(0)));
        }
        if (spec.or_fewer) out.key("or_fewer").boolean(true);
        if (spec.freeze) out.key("freeze").boolean(true);
        write_columns(spec.columns, out.key("columns")).close('}');
    }
    return out.close('}').jsonb();
}

Schemas Schemas::next_of(pg::Call& call, bool several) {
    const Datum given = call.next_required(several ? "schemas" : "schema");
    if (!several) return {{DatumGetObjectId(given)}, several};
    Schemas all{{}, several};
    pg::ArrayElements(given).for_each([&](pg::Value each) {
        if (!each) throw Error(sqlstate::null_value_not_allowed, {"schemas must not hold NULL"});
        all.oids.push_back(DatumGetObjectId(*each));
    });
    return all;
}

std::map<std::string, Oid> Schemas::tables() const {
    std::map<std::string, Oid> all;
    for (const Oid schema : oids) {
        for (const auto& [name, oid] : tables_in(schema)) {
            const std::string key =
                several ? concat(pg::call(get_namespace_name, schema), '.', name) : name;
            if (all.emplace(key, oid).first->second != oid)
                throw invalid(concat("two tables are named ", pg::excerpt(key)));
        }
    }
    return all;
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
