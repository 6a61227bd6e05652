// A table's planner statistics, as far as pg_stats shows them to the caller.
#pragma once

#include "extension/populate/target.h"

namespace quarry::schema {

// Values are text, in forms that no setting changes.
struct Statistics {
    double null_share;
    int width;          // bytes, with any header
    double n_distinct;  // if negative, a share of the rows
    std::vector<std::string> common;
    std::vector<double> shares;
    std::vector<std::string> bounds;
    std::optional<double> correlation;

    double distinct(double rows) const { return n_distinct < 0 ? -n_distinct * rows : n_distinct; }

    // The s of the Zipf distribution that gives the most frequent parents their share; 0 if
    // chance could.
    double skew(double rows, double parents) const;
};

// By the position of their column.
std::map<std::size_t, Statistics> statistics_of(const populate::Target& table);

std::size_t characters(const std::string& text);

}  // namespace quarry::schema
