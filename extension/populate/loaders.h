// The two ways in which generated rows enter a table. Both give the same rows.
#pragma once

#include "extension/populate/target.h"

namespace quarry::populate {

// Through COPY's machinery, which serves any target. Returns how many rows no trigger dropped.
std::uint64_t copy_rows(const Target& target, generate::Table& table);

// Whether whole pages may be written.
bool takes_pages(const Target& target);

struct PageLoad {
    std::int64_t rows;
    bool shared;  // other sessions may be loading other ranges of rows
};
void write_pages(const Target& target, generate::Table& table, PageLoad load);

}  // namespace quarry::populate
