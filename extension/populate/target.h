// The table that populate fills, and who may fill it.
#pragma once

#include <vector>

#include "extension/generate/table.h"
#include "extension/pg/relation.h"

extern "C" {
#include <parser/parse_node.h>
}

namespace quarry::populate {

struct TargetColumn {
    AttrNumber number;
    std::string name;
    generate::ColumnType type;
    std::optional<std::string> text;  // if the caller named it
    Expr* default_value;              // null if it has none
    Oid sequence;                     // that its default draws from, if any
    bool computed;                    // GENERATED ALWAYS AS (...)
    bool key;                         // in a unique index

    bool supplied() const { return !computed && (text || default_value == nullptr); }
};

// It is locked as COPY locks it, and the caller has passed COPY's checks.
class Target {
public:
    Target(Oid oid, const std::vector<generate::ColumnText>& texts);

    Relation relation() const { return relation_.get(); }
    std::span<const TargetColumn> columns() const { return columns_; }
    // Those that get generated values, in order.
    std::span<const TargetColumn* const> supplied() const { return supplied_; }

    // Its range table has the target alone.
    ParseState* parse_state() const { return state_; }

private:
    void read_columns(const std::vector<generate::ColumnText>& texts);
    void require_insert();

    pg::OpenRelation relation_;
    std::vector<TargetColumn> columns_;
    std::vector<const TargetColumn*> supplied_;
    ParseState* state_ = nullptr;
};

}  // namespace quarry::populate
