// How a table's references and key() columns are assigned, so that its keys hold by construction.
// It follows from the catalog and the generators' texts alone, so a plan that is run again is
// assigned alike.
#pragma once

#include "extension/populate/limits.h"
#include "kernels/generate/digits.h"

namespace quarry::populate {

// What a column's values are like.
enum class Use : std::uint8_t {
    unknown,  // until the table computes them
    constant,
    free,
    distinct,  // as of serial() or uuid()
    key,
    reference
};
Use use_of(const TargetColumn& column);
bool are_references(const Target& target, const Columns& columns);

// The request for a table's supplied columns, with no questions answered.
generate::TableRequest request_for(const Target& target, generate::RowRange range,
                                   std::uint64_t seed);

// A choice among a parent's keys.
struct Source {
    // With all of its columns given.
    static Source whole(const ForeignKey& key);

    const ForeignKey* key;
    // Of the key's columns, by their place in it: those whose values the choice must match, and
    // then those that it fills. With fewer than all, it chooses among their distinct values.
    std::vector<std::size_t> places;
    std::size_t given;

    generate::Pick pick = {};  // how its parents are spread
    bool per = false;          // each parent has its own number of rows
    bool one_to_one = false;   // it takes unreferenced parents in turn, and needs no digit
    std::optional<generate::Digit> digit = std::nullopt;

    bool partial() const { return places.size() < key->columns.size(); }
    Columns columns(std::size_t from = 0) const;
    Columns filled() const { return columns(given); }
};

using ParentRows = std::function<std::int64_t(const ForeignKey&)>;

class Keys {
public:
    // Compiles the generators, and throws what that does.
    Keys(const Target& target, const Rules& rules, generate::RowRange range,
         const ParentRows& parent_rows);

    // The most rows that a unique key allows.
    struct Room {
        std::int64_t rows;
        std::string key;
    };
    // Takes how many values each source can choose among, and gives the digits.
    std::optional<Room> assign(std::span<const std::uint64_t> sizes, std::uint64_t seed);

    // Whether some rows are made only to be rejected, whatever the table holds.
    bool passes_over() const;
    // Whether none is rejected from an empty table, unless another session takes its key.
    bool keeps_every_row() const;
    // Whether a partial key may reject rows without end.
    bool has_partial_key() const {
        return std::ranges::any_of(target_.unique_keys, &UniqueKey::partial);
    }

    std::vector<Use> uses;                          // for each column
    std::vector<Source> sources;                    // in the order in which they are resolved
    Columns closing;                                // those that closing keys fill
    std::vector<const Rule*> rejecting;             // rows that break these are rejected
    std::map<std::size_t, generate::Digit> digits;  // of the key() columns

private:
    Columns unfilled(const ForeignKey& key) const;
    void add_source(const ForeignKey& key, const Columns& within);
    void add_sources(const ParentRows& parent_rows);
    void find_one_to_one();

    const Target& target_;
    generate::RowRange range_;
    std::vector<generate::Pick> picks_;
    std::vector<const UniqueKey*> open_keys_;  // those that no one column keeps
    Columns filled_;
};

}  // namespace quarry::populate
