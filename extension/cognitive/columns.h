// The columns of a model, and how their tokens are spelt.
//
// A token is `column=spelling`. No two values share one: a column's name is quoted if it could be
// misread, the spelling NULL is kept for NULL, and a value too long for an index ends in its hash.
#pragma once

#include <cmath>
#include <vector>

#include "extension/cognitive/values.h"
#include "extension/cognitive/words.h"
#include "extension/pg/dictionary.h"
#include "kernels/cognitive/quantiles.h"

namespace quarry::cognitive {

inline constexpr std::string_view kNullSpelling = "NULL";

using pg::Dictionary;
using pg::hash_of;

// In double quotes, as SQL would write it, if it has one or any of `marks`.
std::string quoted_if(std::string_view name, std::string_view marks);

std::string shortened(std::string_view value);

// Most values are their own spelling. The others are made in `buffer`.
std::string_view spelling_of(std::string_view value, std::string& buffer);

inline std::string prefix_of(std::string_view column) { return quoted_if(column, "=") + '='; }

// Of a trained model's token. Nothing for NULL.
std::optional<std::string_view> value_in(std::string_view token);

// A column of a source, whose values are tokens of a model's column.
struct Origin {
    std::string table;  // empty unless the model is of several
    std::string column;
    bool key = false;  // of its own table

    // That of the model's column, unless this is a foreign key. Its NULL is a token of this name.
    std::string name() const {
        return table.empty() ? column : table + '.' + quoted_if(column, ".");
    }
};

struct ModelColumn {
    std::string name;
    Kind kind = Kind::text;
    std::vector<Origin> origins = {};
    std::vector<double> edges = {};  // see Quantiles; none if its values are tokens as they are
    std::vector<std::string> bins = {};
    std::uint64_t tokens = 0;
    std::uint64_t repeated = 0;  // tokens that are in more than one row
    std::vector<float> centroid = {};
    bool measured = false;        // whether its values count as numbers in a row's features
    std::uint64_t commonest = 0;  // the most rows that have one token; known only in training

    void set_edges(std::vector<double> found);
    bool is_key() const { return std::ranges::any_of(origins, &Origin::key); }

    // The bin of a finite position, if there are bins, and else its text.
    std::string_view spelling_at(double position, std::string& buffer) const {
        if (!bins.empty() && std::isfinite(position)) return bins[bin_of(edges, position)];
        return buffer = text_at(kind, position);
    }

    // What a text would have become, had it been in this column; nothing if it could not have been.
    std::optional<std::string> spelling_for(std::string_view text) const;

    // Whether a row's features take the token's number, and not the token.
    bool stands_for_number(std::string_view spelling) const;

    // Calls visit(spelling, number) for each token that a value gives, NULL too. The number is
    // there if the features take it. Returns false if some text was no value of this column.
    template <typename Visit>
    bool for_each_spelling(ValueReader& reader, pg::Value whole, const Visit& visit) const {
        constexpr int kMaxNumbers = 1024;  // of an array
        bool understood = true;
        int numbers = 0;
        const auto number = [&](std::optional<double> position) {
            const bool taken = measured && position && std::isfinite(*position);
            return taken && numbers++ < kMaxNumbers ? position : std::nullopt;
        };
        reader.for_each(whole, [&](pg::Value value) {
            std::string buffer;
            if (!value) {
                visit(kNullSpelling, std::nullopt);
            } else if (kind == Kind::words) {
                for_each_word(reader.text(*value), [&](std::string_view word) {
                    visit(spelling_of(word, buffer), std::nullopt);
                });
            } else if (kind == Kind::text || (kind == reader.kind() && bins.empty())) {
                visit(spelling_of(reader.text(*value), buffer),
                      measured ? number(reader.position(*value)) : std::nullopt);
            } else if (kind == reader.kind()) {
                const double position = reader.position(*value);
                visit(spelling_at(position, buffer), number(position));
            } else if (const auto spelling = spelling_for(reader.text(*value))) {
                visit(*spelling,
                      measured ? number(parse_position(kind, reader.text(*value))) : std::nullopt);
            } else {
                understood = false;
            }
        });
        return understood;
    }

    // As the jsonb that a model stores, in the current memory context. The second throws a plain
    // std::invalid_argument for anything that the first could not have made.
    Datum to_json() const;
    static ModelColumn from_json(std::string name, Datum json);
};

}  // namespace quarry::cognitive
