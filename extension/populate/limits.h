// What a table's CHECK constraints, domains and partition bounds say about the values of its
// columns.
#pragma once

#include "extension/populate/target.h"

namespace quarry::populate {

struct Span {
    std::int64_t low = INT64_MIN;  // both are included
    std::int64_t high = INT64_MAX;

    __int128_t size() const { return __int128_t{high} - low + 1; }
    bool operator==(const Span&) const = default;
};
using Spans = std::vector<Span>;  // ascending, and apart

Spans intersection(const Spans& a, const Spans& b);

// Numbers, dates and times as whole steps: of 10^-scale, of a day, or of a second.
struct Grid {
    static std::optional<Grid> of(const generate::ColumnType& column);

    generate::Type type;
    std::int64_t scale = 0;
    bool exact = true;  // whether the column holds every step as it is
    Span range = {};    // of the type

    // The steps in so many ones or days.
    std::int64_t steps(double amount) const;
    // As a generator writes them.
    std::string point(std::int64_t steps) const;
    std::string length(std::int64_t steps) const;

    bool matches(const Grid& other) const {
        return type == other.type && scale == other.scale && exact && other.exact;
    }
};

struct Limits {
    // Of the type, and of any domains.
    static Limits of(const generate::ColumnType& column);

    Spans spans = Spans(1);                    // if it has a grid
    std::optional<Span> marks = std::nullopt;  // the least and greatest bound that was named
    std::optional<std::vector<std::string>> values = std::nullopt;  // if it has none
    std::vector<std::string> excluded = {};
    Span length{0, INT32_MAX};
    bool null = false;                    // whether it must be
    std::vector<std::string> named = {};  // by a branch of an OR, beside values of other kinds

    void narrow(const Limits& other);
};

struct Comparison {
    enum class Kind : std::uint8_t { less, at_most, equal, unequal };
    std::size_t left;
    Kind kind;
    std::size_t right;
};

// A part of a constraint, or all of the partition bounds.
struct Rule {
    std::string name;  // empty for partition bounds
    Expr* expression;  // null for a domain's
    Columns columns;
    enum class Form : std::uint8_t {
        steered,  // the generators that are chosen for it keep it
        known,    // rows that break it are to be rejected
        other
    } form;
    Expr* of_domain = nullptr;  // a domain's expression, unless it is steered
};

struct Rules {
    explicit Rules(const Target& target);

    // Whether a rule on this column alone refuses a value that is the same in each row.
    bool refuse(std::size_t column, const Expr* value) const;

    std::vector<Limits> limits;     // for each column
    std::vector<Limits> preferred;  // the same, but for what only a default partition takes
    std::vector<Comparison> comparisons;
    std::vector<Rule> all;
};

}  // namespace quarry::populate
