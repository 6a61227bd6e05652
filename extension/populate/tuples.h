// Forms heap tuples in their pages a column at a time, with the bytes that heap_form_tuple gives.
#pragma once

#include "extension/generate/encoder.h"
#include "extension/populate/heap_writer.h"

namespace quarry::populate {

class TupleBuilder {
public:
    TupleBuilder(Relation table, HeapWriter& heap, std::size_t most_rows);

    // Takes a column for each attribute, dropped ones too. Raises PostgreSQL's errors.
    void add(std::span<const generate::Datums> columns, std::size_t rows);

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
    void add_plain(std::span<const generate::Datums> columns, std::size_t rows);
    void measure(Attribute attribute, generate::Datums column, std::size_t rows);
    void fill(std::span<const generate::Datums> columns, std::size_t begin, std::size_t end);
    void add_toasted(std::span<const generate::Datums> columns, std::size_t row);

    Relation table_;
    HeapWriter& heap_;
    std::vector<Attribute> attributes_;
    std::size_t nulls_header_bytes_;
    std::size_t plain_bytes_;  // of every tuple without NULLs; 0 if they differ
    std::vector<Row> rows_;
};

}  // namespace quarry::populate
