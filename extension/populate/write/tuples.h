// Forms heap tuples in their pages a column at a time, with the bytes that heap_form_tuple gives.
#pragma once

#include "extension/generate/encoder.h"
#include "extension/populate/write/heap_writer.h"

namespace quarry::populate {

class TupleBuilder {
public:
    // It serves all tables of one layout.
    TupleBuilder(TupleDesc layout, Stamp stamp, std::size_t most_rows);

    // Takes a column for each attribute, dropped ones too, and the table of each row. Returns false
    // if a row has to be toasted and may not be; the pages must then be discarded. Raises
    // PostgreSQL's errors.
    bool add(std::span<const generate::Datums> columns, std::span<HeapWriter* const> heaps,
             bool may_toast);

private:
    struct Attribute {
        int bytes;  // -1 for a varlena
        std::size_t alignment;
        bool by_value;
        bool packable;
        std::size_t plain_offset;
    };

    struct Row {
        HeapTupleHeader header;
        std::size_t bytes;  // of its data: all of them when it is measured, then those filled
        bool has_nulls;
        bool external;
    };

    void start(HeapTupleHeader header, bool has_nulls) const;
    void add_plain(std::span<const generate::Datums> columns, std::span<HeapWriter* const> heaps);
    void measure(Attribute attribute, generate::Datums column, std::size_t rows);
    void fill(std::span<const generate::Datums> columns, std::size_t begin, std::size_t end);
    HeapTuple whole_tuple(std::span<const generate::Datums> columns, std::size_t row) const;

    TupleDesc layout_;
    Stamp stamp_;
    std::vector<Attribute> attributes_;
    std::size_t nulls_header_bytes_;
    std::size_t plain_bytes_;  // of every tuple without NULLs; 0 if they differ
    std::vector<Row> rows_;
};

}  // namespace quarry::populate
