#include "extension/cognitive/edits.h"

#include "extension/cognitive/format.h"
#include "extension/pg/json.h"
#include "extension/pg/memory.h"
#include "extension/pg/query.h"

namespace quarry::cognitive {
namespace {

constexpr std::size_t kStatementBytes = kMiB;

pg::JsonText record_of(std::string_view token) {
    pg::JsonText out;
    out.open('{').key("token").string(token);
    return out;
}

pg::JsonText record_of(const ModelEdits::Embedded& row) {
    pg::JsonText out = record_of(row.token);
    out.key("commonality").number(row.commonality).key("vector").open('[');
    for (const float value : row.vector) out.number(value);
    out.close(']');
    return out;
}

std::string bytea_text(std::string_view bytes) {
    std::string text = "\\x" + std::string(2 * bytes.size(), '0');
    hex_encode(bytes.data(), bytes.size(), &text[2]);
    return text;
}

}  // namespace

void ModelEdits::insert(const Embedded& row, std::string_view column, std::string_view postings) {
    pg::JsonText out = record_of(row);
    out.key("column_name").string(column).key("postings").string(bytea_text(postings));
    if (const std::optional<std::string_view> value = value_in(row.token))
        out.key("value").string(*value);
    records_.add(inserts, {out.close('}').text()});
}

void ModelEdits::update(const Embedded& row) {
    records_.add(vectors, {record_of(row).close('}').text()});
}

void ModelEdits::update_postings(std::string_view token, std::string_view postings) {
    records_.add(row_lists,
                 {record_of(token).key("postings").string(bytea_text(postings)).close('}').text()});
}

void ModelEdits::remove(std::string_view token, bool described) {
    if (described) return void(described_.emplace_back(token));
    records_.add(removals, {record_of(token).close('}').text()});
}

void ModelEdits::run(Stream stream, const std::string& statement) const {
    const pg::Scratch memory;
    std::string batch;
    const auto flush = [&] {
        const pg::Scratch::Use use(memory);
        if (!batch.empty())
            pg::run_query(statement, {}, {.parameter = pg::text_datum(batch += ']')});
        batch.clear();
    };
    records_.for_each(stream, [&](std::string_view record) {
        batch.append(batch.empty() ? "[" : ",").append(record);
        if (batch.size() >= kStatementBytes) flush();
    });
    flush();
}

void ModelEdits::apply() {
    const std::string model = pg::qualified_name(model_);
    const std::string given =
        " pg_catalog.json_to_recordset($1::pg_catalog.json) r (token pg_catalog.text,"
        " column_name pg_catalog.text, value pg_catalog.text, vector real[],"
        " commonality pg_catalog.float8, postings pg_catalog.bytea)";
    const std::string equals = " OPERATOR(pg_catalog.=) ";
    const std::string matched = concat(given, " WHERE m.token", equals, "r.token");
    run(inserts, concat("INSERT INTO ", model,
                        " (token, column_name, value, vector, commonality, postings, count, "
                        "format) SELECT r.*, 1, ",
                        kFormat, " FROM", given));
    run(vectors, concat("UPDATE ", model,
                        " m SET vector = r.vector, commonality = r.commonality FROM", matched));
    run(row_lists, concat("UPDATE ", model, " m SET postings = r.postings FROM", matched));
    run(removals, concat("DELETE FROM ", model, " m USING", matched));
    for (const std::string& token : described_) {
        pg::run_query(
            concat("WITH gone AS (DELETE FROM ", model, " WHERE token", equals,
                   "$1 RETURNING column_name, about, profile) UPDATE ", model,
                   " m SET about = gone.about, profile = gone.profile FROM gone WHERE m.token",
                   equals, "(SELECT o.token FROM ", model, " o, gone g WHERE o.column_name", equals,
                   "g.column_name AND o.about IS NULL ORDER BY o.count DESC, o.token LIMIT 1)"),
            {}, {.parameter = pg::text_datum(token)});
    }
}

}  // namespace quarry::cognitive
