// A table that is to be filled: its columns, its keys, and who may fill it.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "extension/generate/table.h"
#include "extension/pg/keys.h"

extern "C" {
#include <catalog/pg_constraint.h>
#include <parser/parse_node.h>
}

namespace quarry::populate {

struct TargetColumn {
    AttrNumber number;
    std::string name;
    generate::ColumnType type;
    Expr* default_value;  // null if it has none
    Oid sequence;         // that its default draws from, if any
    bool computed;        // GENERATED ALWAYS AS (...)
    bool not_null;

    bool key = false;       // in a unique key
    bool awaited = false;   // rows that are written earlier, or with it, refer to its values
    bool foreseen = false;  // such rows read it

    std::optional<std::string> text = std::nullopt;   // its generator, once it has one
    bool draws = false;                               // its serial stands for NEXTVAL
    bool keeps_default = false;                       // since the caller wrote DEFAULT
    std::optional<std::string> alias = std::nullopt;  // its name to generators, if another

    bool supplied() const { return text.has_value(); }
    // As a user would name its generator.
    std::string shown() const { return draws ? "NEXTVAL" : text.value_or("DEFAULT"); }
    bool is_integer() const { return pg::is_integer(type.base); }
    // Whether it holds numbers, and its default draws them from a sequence.
    bool is_numbered() const {
        return sequence != InvalidOid && generate::type_of(type.base) == generate::Type::number;
    }
    // Of its generator; NULL if it has none.
    generate::Expression expression() const;
    // In the current memory context; NULL if it has none.
    NullableDatum evaluate_default() const;
};

// Positions in Target::columns.
using Columns = std::vector<std::size_t>;

inline bool contains(const Columns& all, std::size_t one) {
    return std::ranges::count(all, one) > 0;
}
inline bool contains(const Columns& all, const Columns& some) {
    return std::ranges::all_of(some, [&](std::size_t one) { return contains(all, one); });
}
inline bool overlap(const Columns& a, const Columns& b) {
    return std::ranges::find_first_of(a, b) != a.end();
}
inline void sort_distinct(Columns& columns) {
    std::ranges::sort(columns);
    columns.erase(std::unique(columns.begin(), columns.end()), columns.end());
}

// An expression stands for the columns that it reads. An exclusion constraint is a key too, if its
// range is given a slot of its own for each value.
struct UniqueKey {
    std::string name;
    Columns columns;
    bool partial = false;  // a predicate picks its rows
    Columns period =
        {};  // the range that may not overlap, or its start and end; the first is in the key
};

struct ForeignKey {
    std::string name;
    Oid constraint;  // invalid if it is not declared
    Oid parent;
    Columns columns;
    std::vector<std::string> parent_columns;
    std::vector<Oid> operators;  // that compare the parent's columns with these
    bool match_full;
    bool deferrable;
    bool checkable;  // by one query: it is the table's own and not a partition's, and valid

    // It closes a cycle, so the table's keys may not depend on it: it never has a row rejected.
    bool closing;
    bool ahead = false;  // some of the parent's rows are written later

    bool repeats_a_column() const {
        return std::ranges::any_of(
            columns, [&](std::size_t one) { return std::ranges::count(columns, one) > 1; });
    }
};

// Each parent gets its own number of rows.
struct Per {
    std::string column;  // of the foreign key
    std::string count;   // a generator
};

FormData_pg_constraint constraint_row(Oid oid);

// Throws if there is none.
inline const FormData_pg_attribute& attribute_named(Relation table, const std::string& name) {
    return *TupleDescAttr(table->rd_att, pg::named_column(table, name).number - 1);
}

class Target {
public:
    // Locks it as a reader, or as COPY does.
    enum class Access : std::uint8_t { read, write };
    Target(Oid oid, Access access);

    Relation relation() const { return relation_.get(); }
    Oid oid() const { return RelationGetRelid(relation()); }
    std::string name() const { return RelationGetRelationName(relation()); }
    bool partitioned() const { return relation_->rd_rel->relkind == RELKIND_PARTITIONED_TABLE; }

    const FormData_pg_attribute& attribute(const TargetColumn& column) const {
        return *TupleDescAttr(relation_->rd_att, column.number - 1);
    }
    std::size_t position(const std::string& name) const;  // throws if there is none
    // Of the columns in an expression about this table or one of its partitions.
    Columns columns_in(const void* expression, Relation table) const;

    // "DEFAULT" leaves a column to the table, and "NEXTVAL" takes its sequence's next numbers.
    void name_generators(const std::vector<generate::ColumnText>& texts);

    // Makes the column refer to a table's column, or to its primary key, without a constraint.
    void add_undeclared_key(std::size_t column, Oid parent, const std::string& key);
    bool in_foreign_key(std::size_t column) const;
    // The narrowest that has the column. Throws if there is none.
    const ForeignKey& foreign_key_of(const std::string& column) const;
    bool is_per(const ForeignKey& key) const { return per && &foreign_key_of(per->column) == &key; }

    // What the generators of these columns read, through helpers and other columns too.
    std::vector<generate::Name> read_by(const Columns& some,
                                        std::span<const generate::ColumnText> others = {}) const;
    std::vector<generate::Name> read_by_any() const { return read_by(all_columns(), helpers); }

    // Null if there is none.
    const generate::ColumnText* find_helper(const std::string& name) const;

    // For row_count(). Each table is asked about once.
    std::int64_t row_count(const std::string& table) const;

    bool forbids_null(const Columns& some) const;  // in any of them

    bool may_insert(const TargetColumn& column) const;

    Columns all_columns() const;
    // Those that get generated values, in order.
    std::vector<const TargetColumn*> supplied() const;
    // The place among those of one of them.
    std::size_t place_of(const TargetColumn& column) const;

    // Makes COPY's checks, once the columns have their generators. The result's range table has the
    // target alone.
    ParseState* require_insert() const;

    std::vector<TargetColumn> columns;
    std::vector<UniqueKey> unique_keys;  // the narrowest first
    std::vector<ForeignKey> foreign_keys;
    std::vector<generate::ColumnText> helpers;
    std::optional<Per> per;
    std::multimap<std::string, const Target*> children;  // that have rows per row of it, by name
    std::function<std::int64_t(Oid table)> rows_at_end;  // those that are to come too
    mutable std::map<std::string, std::int64_t> row_counts;
    Columns predicated;  // that the predicates of partial keys read
    // By the name of each index that can refuse a row, and of each CHECK of a partition.
    std::multimap<std::string, Columns> constrained;

private:
    void read_columns();
    void read_indexes(Relation table);
    void add_unique_key(UniqueKey key);
    void read_exclusion(Relation index, Relation table);
    void follow_undeclared_key(std::size_t column, const generate::Expression& call);
    void read_foreign_keys(Relation table);
    void read_checks(Relation partition);

    pg::OpenRelation relation_;
};

// The table itself or, if it is partitioned, those that hold its rows.
std::vector<pg::OpenRelation> leaves_of(const Target& target);

}  // namespace quarry::populate
