// The columns of a model, and how their tokens are spelt.
//
// A token is `column=spelling`. No two values share one: a column's name is quoted if it could be
// misread, the spelling NULL is kept for NULL, and a value too long for an index ends in its hash.
#pragma once

#include <cmath>
#include <vector>

#include "extension/cognitive/values.h"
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

    void set_edges(std::vector<double> found);
    bool is_key() const { return std::ranges::any_of(origins, &Origin::key); }

    // The bin of a finite position, if there are bins, and else its text.
    std::string_view spelling_at(double position, std::string& buffer) const {
        if (!bins.empty() && std::isfinite(position)) return bins[bin_of(edges, position)];
        return buffer = text_at(kind, position);
    }

    // What a text would have become, had it been in this column; nothing if it could not have been.
    std::optional<std::string> spelling_for(std::string_view text) const;

    // Calls visit(spelling) for each token that a value gives, NULL too.
    template <typename Visit>
    void for_each_spelling(ValueReader& reader, pg::Value whole, const Visit& visit) const {
        reader.for_each(whole, [&](pg::Value value) {
            std::string buffer;
            if (!value) {
                visit(kNullSpelling);
            } else if (kind == Kind::words) {
                for_each_word(reader.text(*value),
                              [&](std::string_view word) { visit(spelling_of(word, buffer)); });
            } else if (kind == Kind::text || (kind == reader.kind() && bins.empty())) {
                visit(spelling_of(reader.text(*value), buffer));
            } else if (kind == reader.kind()) {
                visit(spelling_at(reader.position(*value), buffer));
            } else if (const auto spelling = spelling_for(reader.text(*value))) {
                visit(*spelling);
            }
        });
    }

    // As the jsonb that a model stores, in the current memory context. The second throws a plain
    // std::invalid_argument for anything that the first could not have made.
    Datum to_json() const;
    static ModelColumn from_json(std::string name, Datum json);
};

}  // namespace quarry::cognitive
