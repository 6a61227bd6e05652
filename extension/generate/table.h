// A generated table: from its columns' texts to blocks of Datums.
#pragma once

#include <functional>

#include "extension/generate/encoder.h"
#include "extension/generate/generators.h"
#include "extension/pg/memory.h"

namespace quarry::generate {

struct ColumnText {
    std::string name;
    std::string text;
};

// The members of a `columns` argument.
std::vector<ColumnText> column_texts(Datum jsonb);

struct ColumnRequest {
    std::string name;
    std::optional<ColumnType> type;   // without one, that of its values
    std::optional<std::string> text;  // without one, a generator that fits its type
    bool key = false;
};

struct TableRequest {
    std::vector<ColumnRequest> columns;
    std::vector<std::string> defaulted = {};  // columns of the row whose values come from elsewhere
    RowRange range;
    std::uint64_t seed;
    const char* job;
    std::function<std::optional<std::int64_t>(std::size_t column, const SerialQuestion&)>
        serial_bound = {};
};

// Every error names its column.
class Table {
public:
    // What it prepares lives in the current memory context.
    explicit Table(const TableRequest& request);

    // Goes to the next block, and returns how many rows it has: 0 at the end.
    std::size_t next();

    // Of the current block.
    std::span<const Datums> columns() const { return columns_; }

    std::size_t block_rows() const { return blocks_->machine().block_rows(); }
    Oid type(std::size_t column) const { return encoders_[column].type(); }
    status::Activity& activity() { return blocks_->activity(); }

    // Called with each block's number of rows, once it is made.
    std::function<void(std::size_t rows)> on_block;

private:
    std::vector<std::string> names_;
    std::vector<Encoder> encoders_;
    std::unique_ptr<Blocks> blocks_;
    std::vector<Datums> columns_;
    MemoryContext block_memory_;
};

}  // namespace quarry::generate
