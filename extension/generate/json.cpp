#include "extension/generate/json.h"

#include "extension/generate/table.h"

extern "C" {
#include <utils/builtins.h>
#include <utils/json.h>
}

namespace quarry::generate {
namespace {

std::string text_of(const std::string& name, const JsonbValue& value) {
    switch (value.type) {
        case jbvString:
            return {value.val.string.val, static_cast<std::size_t>(value.val.string.len)};
        case jbvNumeric:
            return DatumGetCString(pg::call(DirectFunctionCall1Coll, numeric_out, InvalidOid,
                                            PointerGetDatum(value.val.numeric)));
        case jbvBool:
            return value.val.boolean ? "true" : "false";
        case jbvNull:
            return "NULL";
        default:
            throw ColumnError(name, invalid("a generator must be a JSON string"));
    }
}

}  // namespace

std::vector<ColumnText> column_texts(const JsonbValue& columns) {
    std::vector<ColumnText> texts;
    each_member(columns, "columns", R"(Write {"name": "generator", ...}.)",
                [&](const std::string& name, const JsonbValue& value) {
                    texts.push_back({name, text_of(name, value)});
                });
    return texts;
}

std::string json_of(std::span<const ColumnText> columns) {
    std::string members;
    for (const auto& [name, text] : columns)
        members += concat(members.empty() ? "" : ", ", json_string(name), ": ", json_string(text));
    return concat('{', members, '}');
}

JsonbValue json_value(Datum jsonb) {
    JsonbValue value{};
    value.type = jbvBinary;
    value.val.binary.data = &pg::guard([&] { return DatumGetJsonbP(jsonb); })->root;
    return value;
}

std::string json_string(const std::string& text) {
    return pg::guard([&] {
        StringInfoData json;
        initStringInfo(&json);
        escape_json(&json, text.c_str());
        return json.data;
    });
}

void each_member(const JsonbValue& object, const char* what, const char* hint,
                 const std::function<void(const std::string& name, const JsonbValue&)>& visit) {
    if (object.type != jbvBinary || !JsonContainerIsObject(object.val.binary.data))
        throw invalid(concat(what, " must be a JSON object"), hint);
    JsonbIterator* members = pg::call(JsonbIteratorInit, object.val.binary.data);
    JsonbValue value;
    std::string name;
    for (JsonbIteratorToken token;
         (token = pg::call(JsonbIteratorNext, &members, &value, true)) != WJB_DONE;) {
        if (token == WJB_KEY) name.assign(value.val.string.val, value.val.string.len);
        if (token == WJB_VALUE) visit(name, value);
    }
}

}  // namespace quarry::generate
