// The tables that a model learns from, and which of its columns each of theirs feeds.
#pragma once

#include "extension/client/activity.h"
#include "extension/cognitive/columns.h"
#include "extension/source/columns.h"
#include "extension/source/source.h"

namespace quarry::cognitive {

struct SourceArguments {
    std::vector<Oid> tables;
    bool qualified;  // whether names start with their table's
    source::ColumnNames columns = {};
    std::optional<std::string> key_column = {};
    source::ColumnNames text_columns = {};
    std::uint32_t bins = 0;
};

// A column that is read.
struct Field {
    ValueReader reader;
    std::uint32_t column;       // of the model, for its values
    std::uint32_t null_column;  // another only for a foreign key

    bool refers() const { return column != null_column; }
};

struct SourceTable {
    source::Source source;
    std::string name = {};  // as in an Origin
    std::vector<AttrNumber> attributes = {};
    std::vector<Field> fields = {};       // one for each
    std::optional<std::size_t> key = {};  // among those
};

class Sources {
public:
    // Checks the names and the privileges, and reads no row.
    explicit Sources(const SourceArguments& arguments);

    // Reads the columns that may need bins or may be text, and settles that.
    void survey(client::Activity& activity);

    std::span<SourceTable> tables() { return tables_; }
    std::uint64_t estimated_rows() const;

    // By name, so that the order of the tables and of their columns changes nothing.
    std::vector<ModelColumn>& columns() { return columns_; }

private:
    std::vector<SourceTable> tables_;
    std::vector<ModelColumn> columns_;
    std::vector<bool> settled_;  // by column: whether its values are tokens as they are, or words
    std::uint32_t bins_;
};

}  // namespace quarry::cognitive
