// The `columns` document, {"name": "generator", ...}.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "extension/pg/json.h"

namespace quarry::generate {

struct ColumnText {
    std::string name;
    std::string text;
};

pg::Json json_value(Datum jsonb);

std::vector<ColumnText> column_texts(const pg::Json& columns);
pg::JsonText& write_columns(std::span<const ColumnText> columns, pg::JsonText& out);

// For anything but an object, it throws "`what` must be a JSON object" with the hint.
void each_member(const pg::Json& object, const char* what, const char* hint,
                 const std::function<void(const std::string& name, const pg::Json&)>& visit);

}  // namespace quarry::generate
