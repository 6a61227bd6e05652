// A column's text, as a tree. PostgreSQL's parser reads it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "extension/pg/excerpt.h"
#include "extension/pg/memory.h"

namespace quarry::generate {

// What an expression reads: `column`, `column.attribute` of a parent, `function(table.attribute)`
// of children, with the table in `column`, or `line_number()`.
struct Name {
    std::string column;
    std::string attribute = {};
    std::string function = {};

    bool is_plain() const { return attribute.empty() && function.empty(); }
    std::string shown() const;
    auto operator<=>(const Name&) const = default;
};

inline constexpr const char* kLineNumber = "line_number";

struct Expression {
    enum class Form : std::uint8_t {
        null,
        boolean,
        number,
        string,
        column,
        call,
        operation,
        list,
        sql
    };

    Form form;
    std::string text = {};  // a constant, a generator or an operator
    std::vector<Expression> operands = {};
    std::string label = {};  // of an argument that is given by name
    Oid type = InvalidOid;   // of a constant with a cast
    std::int32_t modifier = -1;
    Name name = {};  // of a column

    // Of SQL: a raw parse tree that has $1, $2 and on for the operands, and the memory that holds
    // it.
    const Node* tree = nullptr;
    std::shared_ptr<const pg::Scratch> memory = nullptr;
};

// Throws for subqueries, parameters, aggregates, and functions and types that are not built in.
// The result must not outlive the current memory context.
Expression parse(const std::string& text);

std::vector<Name> names_in(const Expression& expression);

// Whether the test holds for it or for any part of it.
template <typename Test>
bool any_part(const Expression& expression, const Test& test) {
    for (const Expression& operand : expression.operands) {
        if (any_part(operand, test)) return true;
    }
    return test(expression);
}

// "WHAT is not allowed", with what is.
[[noreturn]] void refuse_syntax(const std::string& what);

using pg::excerpt;

}  // namespace quarry::generate
