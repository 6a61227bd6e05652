// The `columns` document, {"name": "generator", ...}, and the JSON that it takes.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "extension/pg/guard.h"

extern "C" {
#include <utils/jsonb.h>
}

namespace quarry::generate {

struct ColumnText {
    std::string name;
    std::string text;
};

std::vector<ColumnText> column_texts(const JsonbValue& columns);
std::string json_of(std::span<const ColumnText> columns);

// It lasts as long as the argument and the current memory context.
JsonbValue json_value(Datum jsonb);
std::string json_string(const std::string& text);

// For anything but an object, it throws "`what` must be a JSON object" with the hint.
void each_member(const JsonbValue& object, const char* what, const char* hint,
                 const std::function<void(const std::string& name, const JsonbValue&)>& visit);

}  // namespace quarry::generate
