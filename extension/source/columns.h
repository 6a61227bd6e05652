// Which columns of an ordinary table a model learns from. Every model follows this one rule.
#pragma once

#include <map>

#include "extension/pg/relation.h"
#include "extension/source/column_type.h"

namespace quarry::source {

using ColumnNames = std::optional<std::vector<std::string>>;

// Each must exist, and be named once.
std::vector<pg::Column> named_columns(Relation relation, std::span<const std::string> names,
                                      const char* argument);

// For Source::select().
std::vector<AttrNumber> numbers_of(std::span<const pg::Column> columns);

// The columns that a model leaves out by itself, for notices to name.
class LeftOut {
public:
    enum class Reason : std::uint8_t { key, type, identifier, many_values, constant };

    void add(Reason reason, const pg::Column& column) { columns_[reason].push_back(column); }

    // One notice for them all. `argument` is where columns are named.
    void report(const char* argument) const;
    // The same as an error's detail.
    std::string sentences() const;

private:
    std::map<Reason, std::vector<pg::Column>> columns_;
};

struct ChosenColumns {
    std::vector<pg::Column> columns;  // each has a ColumnType
    bool named = false;               // by the user, so none may be left out
    LeftOut left_out = {};
};

// With no names, all but the key, those of other types, and those that have another job. The rows
// may then show that more must go: see ColumnProfile.
ChosenColumns choose_columns(Relation relation, const ColumnNames& names, const char* argument,
                             std::span<const pg::Column> taken = {});

// The column of some rows that a stored model reads as `name`. `whose` names those rows and `model`
// the model, for errors.
struct BoundColumn {
    pg::Column column;
    const ColumnType* type;
};
BoundColumn bind_column(std::span<const pg::Column> columns, const std::string& name,
                        const ColumnType& fitted, const std::string& whose, const char* model);

}  // namespace quarry::source
