#include "extension/generate/json.h"

#include "extension/generate/table.h"

namespace quarry::generate {
namespace {

std::string generator_text(const std::string& name, const pg::Json& json) {
    switch (json.value().type) {
        case jbvString:
        case jbvNumeric:
            return json.string_or_number();
        case jbvBool:
            return json.boolean() ? "true" : "false";
        case jbvNull:
            return "NULL";
        default:
            throw ColumnError(name, invalid("a generator must be a JSON string"));
    }
}

}  // namespace

pg::Json json_value(Datum jsonb) {
    return {jsonb, [](const std::string& fault) { return invalid(fault); }};
}

std::vector<ColumnText> column_texts(const pg::Json& columns) {
    std::vector<ColumnText> texts;
    each_member(columns, "columns", R"(Write {"name": "generator", ...}.)",
                [&](const std::string& name, const pg::Json& value) {
                    texts.push_back({name, generator_text(name, value)});
                });
    return texts;
}

pg::JsonText& write_columns(std::span<const ColumnText> columns, pg::JsonText& out) {
    out.open('{');
    for (const auto& [name, text] : columns) out.key(name).string(text);
    return out.close('}');
}

void each_member(const pg::Json& object, const char* what, const char* hint,
                 const std::function<void(const std::string& name, const pg::Json&)>& visit) {
    if (!object.is_object()) throw invalid(concat(what, " must be a JSON object"), hint);
    object.for_each_member(
        [&](const pg::Json& name, const pg::Json& value) { visit(name.string(), value); });
}

}  // namespace quarry::generate
