// A generated table: from its columns' texts to blocks of Datums.
#pragma once

#include <functional>

#include "extension/generate/blocks.h"
#include "extension/generate/evaluator.h"
#include "extension/generate/generators.h"
#include "extension/generate/json.h"
#include "extension/pg/memory.h"

namespace quarry::generate {

struct ColumnRequest {
    std::string name;
    std::optional<ColumnType> type;   // without one, that of its values
    std::optional<std::string> text;  // without one, a generator that fits its type
    bool key = false;
    bool reference = false;  // its Datums tell only which rows are NULL
};

// For a name that is no column's: others may read its values, which are not stored.
inline bool is_helper(const std::string& name) { return name.starts_with('_'); }

struct TableRequest {
    std::vector<ColumnRequest> columns;
    std::vector<std::string> defaulted = {};  // columns of the row whose values come from elsewhere
    RowRange range;
    std::uint64_t seed;
    const char* job;  // as Blocks takes it
    std::function<std::optional<std::int64_t>(std::size_t column, const SerialQuestion&)>
        serial_bound = {};
    std::function<Register(std::size_t column, const Pick&, Builder&)> pick = {};
    std::optional<RowRange> whole = std::nullopt;  // that the range is a part of, for generators
    std::vector<ColumnRequest> helpers = {};       // which are made only if they are read
    std::vector<Supply> supplies = {};  // of references, and of all names that are not plain
    std::function<std::int64_t(const std::string& table)> row_count = {};
};

// Throws what Table's constructor would, and asks the same questions. Returns the columns' types.
std::vector<Oid> check(const TableRequest& request);

// For names of which each needs the next, and the last the first.
Error circular(std::span<const std::string> names);

// The same on servers of any encoding.
std::uint64_t named_seed(std::uint64_t seed, const std::string& name);

// An error that has been given its column.
class ColumnError : public Error {
public:
    ColumnError(const std::string& column, const Error& cause)
        : Error(cause.sqlstate(), {concat("column \"", column, "\": ", cause.what()),
                                   cause.text().detail, cause.text().hint}) {}
};

template <typename Work>
auto for_column(const std::string& name, const Work& work) {
    try {
        return work();
    } catch (const ColumnError&) {
        throw;
    } catch (const Error& error) {
        throw ColumnError(name, error);
    } catch (const pg::ServerError&) {
        pg::name_subject(concat("column \"", name, '"'));
        throw;
    }
}

// Every error names its column.
class Table {
public:
    // What it prepares lives in the current memory context.
    explicit Table(const TableRequest& request);

    // Goes to the next block, and returns how many rows it has: 0 at the end.
    std::size_t next();

    // As Blocks does these.
    void seek(std::uint64_t rows, std::optional<std::uint64_t> end) { blocks_->seek(rows, end); }
    void extend(std::int64_t rows) { blocks_->extend(rows); }

    // Of the current block.
    std::span<const Datums> columns() const { return columns_; }
    std::int64_t first_row() const { return static_cast<std::int64_t>(blocks_->first_row()); }
    MemoryContext block_memory() const { return block_memory_; }

    std::size_t block_rows() const { return blocks_->machine().block_rows(); }
    Oid type(std::size_t column) const { return encoders_[column].type(); }

private:
    std::vector<std::string> names_;
    Evaluator evaluator_;
    std::vector<Encoder> encoders_;
    std::unique_ptr<Blocks> blocks_;
    std::vector<Datums> columns_;
    MemoryContext block_memory_;
};

}  // namespace quarry::generate
