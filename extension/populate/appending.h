// What it takes to add rows after those that a table has: their number, its keys, its sequences.
#pragma once

#include "extension/populate/target.h"

extern "C" {
#include <catalog/pg_sequence.h>
}

namespace quarry::populate {

// It needs no privilege: the statistics views tell anyone as much.
std::int64_t count_rows(Oid table);

// The column's greatest value or, for a descending serial, its least. Nothing if it has none, if it
// is of another type than the serial, or if the caller may not read it.
std::optional<std::int64_t> extreme(const Target& target, const TargetColumn& column,
                                    generate::Type type, bool least);

bool may_move(Oid sequence);
FormData_pg_sequence options_of(Oid sequence);

// Keeps sequences clear of the keys in their columns. They only ever move forward.
class Sequences {
public:
    // Moves those that the load will draw from past the rows that are there.
    explicit Sequences(const Target& target);

    // Notes the generated values of the other columns that have one,
    void observe(std::span<const generate::Datums> columns, std::size_t rows);
    // and moves their sequences past them.
    void finish() const;

private:
    struct Watch {
        std::size_t position;  // among the supplied columns
        bool integer;          // other numbers are read back from the table instead
        std::int64_t least = INT64_MAX;
        std::int64_t greatest = INT64_MIN;
    };

    const Target& target_;
    std::vector<Watch> watches_;
};

}  // namespace quarry::populate
