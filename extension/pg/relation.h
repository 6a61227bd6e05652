// Relations that users name, their columns, and who may read them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "extension/pg/function.h"

namespace quarry::pg {

// Its lock is kept until the transaction ends, as a query's would be.
class OpenRelation {
public:
    explicit OpenRelation(Oid oid);
    OpenRelation(OpenRelation&& other) noexcept
        : relation_(std::exchange(other.relation_, nullptr)) {}
    OpenRelation& operator=(OpenRelation&&) = delete;
    ~OpenRelation();

    Relation get() const { return relation_; }
    Relation operator->() const { return relation_; }

private:
    Relation relation_;
};

// Opens anything that a SELECT can read.
OpenRelation open_table(Oid oid);

// The relation and its partitions or children, in the order of their OIDs, less those that hold no
// rows for this session.
std::vector<OpenRelation> tables_under(Relation relation);

std::string quoted(std::string_view name);
std::string name_of(Relation relation);  // in double quotes, for messages

struct Column {
    AttrNumber number;
    Oid type;
    std::string name;
};

std::vector<Column> columns_of(Relation relation);
std::vector<Column> columns_of(TupleDesc row);
std::optional<Column> find_column(Relation relation, const std::string& name);
Column column_at(Relation relation, AttrNumber number);
Column named_column(Relation relation, const std::string& name);  // throws if there is none
std::string listed(std::span<const Column> columns);              // for messages

// A partition's columns have the parent's names, but not always its numbers.
Column same_column(Relation table, const Column& named);

// What the user passed for a column, and the name of that argument, for hints.
struct ColumnArgument {
    const char* argument;
    std::optional<std::string> name;
};

// What a function wants a column to hold.
struct ColumnKind {
    const char* plural;
    const char* hint;
    bool (*holds)(Oid type);
};

// With no name, the one column of that kind.
Column column_of_kind(Relation relation, const ColumnArgument& given, const ColumnKind& kind);
Column vector_column(Relation relation, const ColumnArgument& given);

// With no name, the primary key, or else the column named id.
Column key_column(Relation relation, const ColumnArgument& given);
std::optional<Column> default_key(Relation relation);

// Column 0 stands for the whole row.
bool may_select(Relation relation, std::span<const AttrNumber> columns, Oid role = GetUserId());
void require_select(Relation relation, std::span<const AttrNumber> columns);
void require_owner(Relation relation);
bool under_row_security(Relation relation);
bool may_read_all_stats();

// As of the last ANALYZE or VACUUM; 0 before the first.
inline std::uint64_t estimated_rows(Relation relation) {
    return static_cast<std::uint64_t>(std::max(relation->rd_rel->reltuples, 0.0F));
}

// In bytes, with its TOAST table.
std::uint64_t size_of(Relation table);

// By the type's output function.
std::string text_of(Datum value, Oid type);

// Sentences for an error's DETAIL. The second shows the row's key only to a user who may read it.
std::string describe_row(Relation relation, const Column& key, Value value);
std::string describe_row(Relation table, ItemPointerData tid);

}  // namespace quarry::pg
