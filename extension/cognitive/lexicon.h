// From what a user types to a model's token.
#pragma once

#include "extension/cognitive/model.h"
#include "extension/pg/dictionary.h"
#include "kernels/vector/distance.h"

namespace quarry::cognitive {

// The sum of some tokens' directions. There must be at least one.
std::vector<float> direction_of(std::span<const TokenPtr> tokens);

// Remembers its answers, within bounds.
class Lexicon {
public:
    explicit Lexicon(Oid model) : model_(model) {}

    Model& model() { return model_; }

    // Takes a token, `column=` and anything that falls into a token of that column, or a bare
    // value. Null if it is unknown; throws if several columns have it.
    TokenPtr find(std::string_view input);

    // Throws for an unknown one too, with the nearest spellings.
    TokenPtr require(std::string_view input);

    // Takes nothing but a token.
    TokenPtr exact(std::string_view token);

    // The token that a value of a column would be, if the model has it. Throws for an unknown
    // column.
    TokenPtr token_for(const std::string& column, std::optional<std::string_view> value);

    // The model's column that an argument of type name means, which may be cut short, and may be a
    // foreign key. Throws if there is none.
    const ModelColumn& named_column(const std::string& name);

    // Of the model's vectors.
    std::size_t dimensions();

    // Throws unless a vector is as long as the others that were seen.
    void check_length(std::size_t length, std::string_view owner);

private:
    template <typename Find>
    TokenPtr remembered(Dictionary& inputs, std::vector<TokenPtr>& tokens, std::string_view input,
                        const Find& find);
    TokenPtr fetch(std::string_view token);
    TokenPtr in_column(const ModelColumn& column, std::string_view text);
    TokenPtr interpret(std::string_view input);
    TokenPtr bare(std::string_view value);
    const ModelColumn* find_column(const std::string& name);
    std::vector<std::string> nearest_spellings(std::string_view input);

    Model model_;
    std::size_t dimensions_ = 0;
    Dictionary inputs_;
    std::vector<TokenPtr> found_;
    Dictionary tokens_;
    std::vector<TokenPtr> fetched_;
    std::size_t bytes_ = 0;
};

}  // namespace quarry::cognitive
