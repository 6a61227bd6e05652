// A column's text, as a tree. PostgreSQL's parser reads it, and nothing in it is run as SQL.
#pragma once

#include <string>
#include <vector>

#include "extension/pg/excerpt.h"

namespace quarry::generate {

struct Expression {
    enum class Form : std::uint8_t { null, boolean, number, string, column, call, operation, list };

    Form form;
    std::string text = {};  // a constant, a name or an operator
    std::vector<Expression> operands = {};
    std::string label = {};  // of an argument that is given by name
    Oid type = InvalidOid;   // of a constant with a cast
    std::int32_t modifier = -1;
};

// Throws for anything but constants, names, calls, + - * / and ARRAY[...].
Expression parse(const std::string& text);

// The names of the columns that it reads.
std::vector<std::string> columns_in(const Expression& expression);

using pg::excerpt;

}  // namespace quarry::generate
