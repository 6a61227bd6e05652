// Some columns of a job's rows, made apart from its load: before they are written, or once more.
#pragma once

#include "extension/populate/rows.h"

namespace quarry::populate {

class PartialRows {
public:
    // The names may be those of helpers too. Throws if the columns need themselves.
    PartialRows(const Job& job, const std::vector<std::string>& names, Purpose purpose);

    Rows& rows() { return *rows_; }

    // As those of Rows.
    std::size_t next();
    std::span<const generate::Datums> columns() const { return columns_; }

    // Of remade rows: those of each line's parent, in the current memory context.
    std::vector<generate::Datums> parents_of(std::span<const ChildLines::Line> lines);

private:
    const Job& job_;
    std::unique_ptr<Rows> rows_;
    Columns places_;
    std::vector<generate::Datums> columns_;
    std::uint64_t begin_ = 0;  // these two bound the current block
    std::uint64_t end_ = 0;
};

// Of a column or a helper.
generate::ColumnType type_named(const Target& target, const std::string& name);

// Whether these columns of a job can be remade without reading a table.
bool is_self_contained(const Job& job, const std::vector<std::string>& names);

// Of a key's parent; null if all its rows are written.
PrecomputedKeys unwritten_rows(const Job& job, const ForeignKey& key);

}  // namespace quarry::populate
