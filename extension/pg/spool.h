// A temporary file of rows, for a job that reads them more than once. It obeys temp_file_limit.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "extension/pg/guard.h"
#include "kernels/core/tile.h"

struct BufFile;

namespace quarry::pg {

class Spool {
public:
    Spool() : context_(CurrentMemoryContext) {}
    Spool(const Spool&) = delete;
    Spool& operator=(const Spool&) = delete;
    ~Spool();

    std::uint64_t rows() const { return rows_; }

    // All rows are added before the first is read.
    void add(const Row& row);
    void rewind();

    // The row lasts until the next call.
    std::optional<Row> next();

private:
    struct Header {
        std::uint64_t id;
        std::uint32_t dimensions;
        std::uint32_t payload_bytes;
    };

    void write(std::span<const std::byte> bytes);
    void read(std::span<std::byte> bytes);

    MemoryContext context_;
    BufFile* file_ = nullptr;
    std::uint64_t rows_ = 0;
    std::uint64_t unread_ = 0;
    std::vector<float> values_;
    std::string payload_;
};

}  // namespace quarry::pg
