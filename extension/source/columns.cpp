#include "extension/source/columns.h"

#include "extension/pg/excerpt.h"
#include "extension/source/key_columns.h"

extern "C" {
#include <utils/builtins.h>
}

namespace quarry::source {
namespace {

std::string with_reason(LeftOut::Reason reason, std::span<const pg::Column> columns) {
    constexpr std::array kReasons{"being a key", "having a type that a model cannot read",
                                  "identifying rows", "having too many different values",
                                  "having only one value"};
    return concat(pg::listed(columns), ", for ", kReasons.at(static_cast<std::size_t>(reason)));
}

bool is_among(std::span<const pg::Column> columns, const pg::Column& column) {
    return std::ranges::find(columns, column.number, &pg::Column::number) != columns.end();
}

}  // namespace

std::vector<pg::Column> named_columns(Relation relation, std::span<const std::string> names,
                                      const char* argument) {
    std::vector<pg::Column> columns;
    for (const std::string& name : names) {
        pg::Column column = pg::named_column(relation, name);
        if (is_among(columns, column)) {
            throw Error(sqlstate::invalid_parameter_value,
                        {concat(argument, " names column ", pg::quoted(name), " twice")});
        }
        columns.push_back(std::move(column));
    }
    return columns;
}

std::vector<AttrNumber> numbers_of(std::span<const pg::Column> columns) {
    std::vector<AttrNumber> numbers(columns.size());
    std::ranges::transform(columns, numbers.begin(), &pg::Column::number);
    return numbers;
}

void LeftOut::report(const char* argument) const {
    if (columns_.empty()) return;
    std::string message;
    for (const auto& [reason, columns] : columns_)
        message += (message.empty() ? "left out " : "; ") + with_reason(reason, columns);
    // A part of a key, such as a city or a month, may well say something.
    const bool may_be_wanted =
        columns_.contains(Reason::identifier) || columns_.contains(Reason::many_values) ||
        (columns_.contains(Reason::key) && columns_.at(Reason::key).size() > 1);
    std::string hint = columns_.contains(Reason::type) ? kColumnTypesHint : "";
    if (may_be_wanted) {
        hint +=
            concat(hint.empty() ? "" : " ", "To choose the columns yourself, pass ", argument, ".");
    }
    pg::notice(message, hint.empty() ? nullptr : hint.c_str());
}

std::string LeftOut::sentences() const {
    std::string text;
    for (const auto& [reason, columns] : columns_)
        text += concat(text.empty() ? "" : " ", "Left out ", with_reason(reason, columns), ".");
    return text;
}

ChosenColumns choose_columns(Relation relation, const ColumnNames& names, const char* argument,
                             std::span<const pg::Column> taken) {
    if (names) {
        ChosenColumns chosen{named_columns(relation, *names, argument), true};
        for (const pg::Column& column : chosen.columns) {
            if (ColumnType::of(column.type) != nullptr || is_among(taken, column)) continue;
            throw Error(sqlstate::datatype_mismatch,
                        {.message = concat("column ", pg::quoted(column.name), " of ",
                                           pg::name_of(relation), " has type ",
                                           pg::call(format_type_be, column.type)),
                         .hint = kColumnTypesHint});
        }
        return chosen;
    }
    const std::vector<pg::Column> keys = key_columns(relation);
    ChosenColumns chosen;
    for (const pg::Column& column : pg::columns_of(relation)) {
        if (is_among(taken, column)) continue;
        if (is_among(keys, column)) {
            chosen.left_out.add(LeftOut::Reason::key, column);
        } else if (ColumnType::of(column.type) == nullptr) {
            chosen.left_out.add(LeftOut::Reason::type, column);
        } else {
            chosen.columns.push_back(column);
        }
    }
    return chosen;
}

BoundColumn bind_column(std::span<const pg::Column> columns, const std::string& name,
                        const ColumnType& fitted, const std::string& whose, const char* model) {
    const auto column = std::ranges::find(columns, name, &pg::Column::name);
    if (column == columns.end()) {
        throw Error(
            sqlstate::undefined_column,
            {concat(whose, " has no column ", pg::excerpt(name), ", which the ", model, " reads"),
             concat("Its columns are ", pg::listed(columns), ".")});
    }
    const ColumnType* type = ColumnType::of(column->type);
    if (type != nullptr && type->stands_for(fitted)) return {*column, type};
    throw Error(sqlstate::datatype_mismatch,
                {.message = concat("column ", pg::quoted(name), " of ", whose, " has type ",
                                   pg::call(format_type_be, column->type), ", but the ", model,
                                   " was fitted to ", fitted.name),
                 .hint = "Cast it."});
}

}  // namespace quarry::source
