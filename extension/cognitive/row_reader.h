// Reads rows that need not have been in training, as training would have.
#pragma once

#include "extension/cognitive/lexicon.h"
#include "kernels/cognitive/features.h"

namespace quarry::cognitive {

struct ReadRow {
    std::string key_text;          // its key as a token, if it has one
    TokenPtr key;                  // if the model has that
    std::vector<TokenPtr> tokens;  // the other known ones, by their text
    std::vector<RowValue> values;

    // The first value that adds nothing to the row's vector.
    struct Unknown {
        std::string column;
        std::optional<std::string> value;
    };
    std::optional<Unknown> unknown;
};

// How the rows of one type become tokens. It lasts as long as the model's columns.
class RowReader {
public:
    // Matches columns by name. Throws if none matches, or if the model's table is in doubt.
    RowReader(Model& model, TupleDesc row);

    const std::string& table() const { return table_; }
    const TableProfile* profile() const { return profile_; }  // null in a model of format 1

    struct Part {
        pg::Column field;  // of the row
        ValueReader reader;
        std::uint32_t column;  // among the model's
        const Origin* origin;
    };
    std::span<Part> parts() { return parts_; }
    std::span<const std::string> ignored_columns() const { return ignored_; }

    // `values` has one for each part.
    ReadRow read(Lexicon& lexicon, std::span<const pg::Value> values);

    // Empty if nothing about the row is known.
    std::vector<float> embed(Lexicon& lexicon, const ReadRow& row) const;

    // Gives a vector that has its word2vec part the row's features.
    void finish(Lexicon& lexicon, const ReadRow& row, Meaning meaning,
                std::span<float> vector) const;

private:
    void read_part(Lexicon& lexicon, Part& part, pg::Value value, ReadRow& row);

    std::string table_;
    const TableProfile* profile_;
    std::vector<Part> parts_;  // the key comes first
    std::vector<std::string> ignored_;
    Dictionary met_;  // the current row's tokens
};

// Of the tokens' vectors. There must be at least one.
std::vector<float> mean_of(std::span<const TokenPtr> tokens);

}  // namespace quarry::cognitive
