// What a table's rows are like, as learnt from a sample. It gives a row its features, which join
// word2vec's part of its vector, and its surprise, which tells how unusual it is.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kernels/cognitive/scale.h"
#include "kernels/core/executor.h"

namespace quarry::cognitive {

// One value of a row: a finite number, or else a token. A column may have several.
struct RowValue {
    std::uint32_t column;
    std::uint32_t rows;  // of training that have the token, and at least 1; 0 for a number
    std::uint64_t bits;  // the token's hash, or the number

    static RowValue number(std::uint32_t column, double value) {
        return {column, 0, bits_as<std::uint64_t>(value + 0.0)};
    }
    bool is_number() const { return rows == 0; }
    double as_number() const { return bits_as<double>(bits); }

    friend auto operator<=>(const RowValue&, const RowValue&) = default;
};

// Sorted, so that no sum depends on the order of the columns.
using RowValues = std::span<const RowValue>;

// Calls visit(column, its values).
template <typename Visit>
void for_each_column(RowValues row, const Visit& visit) {
    for (std::size_t count = 0; !row.empty(); row = row.subspan(count)) {
        for (count = 1; count < row.size() && row[count].column == row.front().column;) ++count;
        visit(row.front().column, row.first(count));
    }
}

// How badly each cell of a column goes with each of another's: see relations.h.
struct ColumnPair {
    // A conflict's level is a letter, from this one to that for the largest that a sample can show.
    static constexpr char kNoConflict = 'a';
    static constexpr int kLevels = 25;

    std::uint32_t other;
    std::string conflicts;  // by its own cell, and then by the other's
};

// A column's values fall into classes: one for each common token, then numbers, then other tokens.
struct ColumnProfile {
    bool seen = false;  // in the sample. If not, the rest means nothing.
    std::uint64_t salt = 0;
    std::vector<std::uint64_t> common = {};  // hashes, ascending
    Scale scale = {};
    std::vector<float> shares = {};  // by class

    // For features. A class has a dimension of its own, or 0 for a hashed direction.
    std::vector<std::uint32_t> places = {};
    std::vector<float> weights = {};  // by class; that of other tokens is not used
    bool sparse = false;              // most of its repeated tokens are not common

    // For surprise, in nats.
    std::vector<float> means = {};       // of the scores of numbers, by component
    std::vector<float> precisions = {};  // likewise
    std::vector<float> costs = {};       // by class, and then by component
    std::vector<float> rarities = {};    // of a token in 1, 2, 4, ... rows
    float usual = 0;                     // the sample's mean of capped_surprise()

    // For conflicts, the class of numbers is split into bins. Each pair is on one of its columns.
    std::vector<double> edges = {};
    std::vector<ColumnPair> relations = {};

    std::size_t numbers() const { return common.size(); }
    std::size_t others() const { return common.size() + 1; }
    std::size_t classes() const { return common.size() + 2; }
    std::size_t cells() const { return classes() + edges.size(); }
    std::size_t class_of(const RowValue& value) const {
        if (value.is_number()) return numbers();
        const auto found = std::ranges::lower_bound(common, value.bits);
        return found != common.end() && *found == value.bits ? found - common.begin() : others();
    }
};

struct TableProfile {
    std::uint64_t rows = 0;
    std::vector<ColumnProfile> columns = {};  // by their numbers in the model

    // Features take the last `width` dimensions of a vector, or none. The first of those is
    // constant, and those from `hashed` on are shared by hashed directions.
    std::uint32_t width = 0;
    std::uint32_t hashed = 0;
    float variance = 0;  // of the features
    float meaning = 0;   // the squared length of word2vec's part, in their unit
    // The share of the columns' entropy that their best partners explain. It is 1 if a column has
    // lists of values, whose relations are not measured. Only training has it.
    float relatedness = 1;

    std::vector<std::uint32_t> mixtures = {};  // the number of components of each
    std::vector<float> component_costs = {};
    float conflict_cost = 0;  // of a level, for each of the two columns, in nats

    // Whether every index in it is within bounds, since a model's owner can change a stored one.
    bool is_sound() const;
};

// The rows with the least priorities.
class RowSample {
public:
    void offer(std::uint64_t priority, RowValues row);
    std::uint64_t offered() const { return offered_; }
    std::vector<std::vector<RowValue>> rows() const;  // by priority

private:
    std::multimap<std::uint64_t, std::vector<RowValue>> rows_;
    std::uint64_t offered_ = 0;
};

// One for each table. `salts` has a hash of each column's name.
std::vector<TableProfile> fit_profiles(std::span<const RowSample> samples,
                                       std::span<const std::uint64_t> salts,
                                       std::uint32_t dimensions, Executor& executor);

}  // namespace quarry::cognitive
