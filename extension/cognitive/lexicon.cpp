#include "extension/cognitive/lexicon.h"

#include <set>

#include "extension/cognitive/sql.h"
#include "extension/pg/memory.h"
#include "extension/pg/plain_text.h"
#include "extension/pg/vectors.h"
#include "kernels/cognitive/scores.h"

extern "C" {
#include <utils/varlena.h>
}

namespace quarry::cognitive {
namespace {

std::string token_of(const ModelColumn& column, std::string_view spelling) {
    return (column.kind == Kind::imported ? "" : prefix_of(column.name)) + std::string(spelling);
}

// Its own, and those of the foreign keys that refer to it.
std::vector<std::string> names_of(const ModelColumn& column) {
    std::vector<std::string> names{column.name};
    for (const Origin& origin : column.origins) {
        if (origin.name() != column.name) names.push_back(origin.name());
    }
    return names;
}

std::string lowered(std::string_view text) {
    std::string lower = pg::clipped(text, 100);
    for (char& c : lower) c = static_cast<char>(pg_ascii_tolower(static_cast<unsigned char>(c)));
    return lower;
}

}  // namespace

// blend() heeds no cancel, so it gets each token once however often an array repeats it.
std::vector<float> direction_of(std::span<const TokenPtr> tokens) {
    Dictionary texts;
    std::vector<Term> terms;
    for (const TokenPtr& token : tokens) {
        pg::check_interrupts();
        const std::uint32_t code = texts.add(token->text);
        if (code == terms.size()) terms.push_back({0, token->vector});
        ++terms[code].weight;
    }
    return blend(terms);
}

// A full cache is emptied. If the model has a directory it is kept as it is instead, since a lookup
// then costs less than adding a token and dropping it again.
template <typename Find>
TokenPtr Lexicon::remembered(Dictionary& inputs, std::vector<TokenPtr>& tokens,
                             std::string_view input, const Find& find) {
    if (const std::optional<std::uint32_t> code = inputs.find(input)) return tokens[*code];
    TokenPtr token = find();
    if (bytes_ > model_.spare_bytes()) {
        if (model_.has_directory()) return token;
        inputs_.clear();
        found_.clear();
        tokens_.clear();
        fetched_.clear();
        bytes_ = 0;
    }
    constexpr std::size_t kOverhead = 64;
    bytes_ += kOverhead + input.size();
    if (token && token.use_count() == 1) {
        bytes_ +=
            sizeof(Token) + kOverhead + token->text.size() + token->vector.size() * sizeof(float);
    }
    inputs.add(input);
    return tokens.emplace_back(std::move(token));
}

void Lexicon::check_length(std::size_t length, std::string_view owner) {
    if (dimensions_ == 0) dimensions_ = length;
    if (length == dimensions_) return;
    Error error =
        pg::length_mismatch("vector", length, concat("model ", model_.name()), dimensions_);
    error.set_detail(concat("It is that of ", pg::excerpt(owner), "."));
    throw Error(error);
}

std::size_t Lexicon::dimensions() {
    if (dimensions_ == 0 && !model_.columns().empty())
        dimensions_ = model_.columns().front().centroid.size();
    return dimensions_;
}

TokenPtr Lexicon::fetch(std::string_view token) {
    TokenPtr found = model_.fetch(token);
    if (found) check_length(found->vector.size(), token);
    return found;
}

TokenPtr Lexicon::exact(std::string_view token) {
    return remembered(tokens_, fetched_, token, [&] { return fetch(token); });
}

TokenPtr Lexicon::find(std::string_view input) {
    return remembered(inputs_, found_, input, [&] {
        TokenPtr token = fetch(input);
        return token ? token : interpret(input);
    });
}

// The text may be a value as the model shows it, or any other that would have become the same.
TokenPtr Lexicon::in_column(const ModelColumn& column, std::string_view text) {
    if (std::ranges::count(column.bins, text) > 0) return exact(token_of(column, text));
    if (column.bins.empty()) {
        // SQL writes a numeric with all the places of its scale, and a token has none to spare.
        std::string buffer;
        const std::string_view plain = spelling_of(
            column.kind == Kind::number ? pg::without_trailing_zeros(text) : text, buffer);
        if (TokenPtr token = exact(token_of(column, plain))) return token;
    }
    const std::optional<std::string> spelling = column.spelling_for(text);
    return spelling ? exact(token_of(column, *spelling)) : nullptr;
}

TokenPtr Lexicon::interpret(std::string_view input) {
    if (input.find('=') == input.npos) return bare(input);
    for (const ModelColumn& column : model_.columns()) {
        if (column.kind == Kind::imported) continue;
        for (const std::string& name : names_of(column)) {
            const std::string prefix = prefix_of(name);
            if (!input.starts_with(prefix)) continue;
            // A foreign key's name is also that of the column that holds its NULL.
            if (TokenPtr token = in_column(column, input.substr(prefix.size()))) return token;
            if (!column.origins.empty()) return nullptr;
        }
    }
    return bare(input);
}

// Any number has a bin in every column of numbers. So bins count only if no column has the value
// itself, and then only those that it lies in.
TokenPtr Lexicon::bare(std::string_view value) {
    std::vector<TokenPtr> found;
    const auto is_bin = [&](const ModelColumn& column) {
        return std::ranges::count(column.bins, value) > 0;
    };
    const auto lies_in = [&](const ModelColumn& column) {
        if (column.bins.empty() || value.find_first_of("0123456789") == value.npos) return false;
        const std::optional<double> position = parse_position(column.kind, value);
        return position && *position >= column.edges.front() && *position <= column.edges.back();
    };
    for (const ModelColumn& column : model_.columns()) {
        // Most short texts are some way to write a boolean.
        const bool possible = column.kind == Kind::boolean ? value == "true" || value == "false"
                                                           : column.bins.empty() || is_bin(column);
        if (TokenPtr token = possible ? in_column(column, value) : nullptr) found.push_back(token);
    }
    for (const bool wanted = found.empty(); const ModelColumn& column : model_.columns()) {
        if (TokenPtr token = wanted && lies_in(column) ? in_column(column, value) : nullptr) {
            found.push_back(token);
        }
    }
    if (found.size() < 2) return found.empty() ? nullptr : found.front();
    std::vector<std::string> choices(found.size());
    std::ranges::transform(found, choices.begin(), &Token::text);
    throw Error(sqlstate::ambiguous_column,
                {concat("several columns of model ", model_.name(), " have the value ",
                        pg::excerpt(value), ": ", some_of(choices)),
                 "", "Pass one of those tokens."});
}

// By edit distance, to a token or to its value, without regard to case.
std::vector<std::string> Lexicon::nearest_spellings(std::string_view input) {
    constexpr std::size_t kShown = 5;
    constexpr std::size_t kMaxProbes = 50;
    std::vector<std::string> probes{pg::clipped(input)};
    for (const ModelColumn& column : model_.columns()) {
        if (column.tokens < 1000 || probes.size() == kMaxProbes) continue;
        probes.push_back(token_of(column, probes.front()));
    }

    const std::string wanted = lowered(input);
    std::set<std::pair<int, std::string>> nearest;
    const pg::Scratch memory;
    model_.sample(probes, [&](std::string_view token) {
        const pg::Scratch::Use use(memory);
        int least = nearest.size() < kShown ? INT16_MAX : nearest.rbegin()->first + 1;
        const std::array forms{token, value_in(token).value_or(token)};
        for (const std::string_view form : forms) {
            const std::string lower = lowered(form);
            least = std::min(least, pg::call(varstr_levenshtein_less_equal, wanted.data(),
                                             static_cast<int>(wanted.size()), lower.data(),
                                             static_cast<int>(lower.size()), 1, 1, 1, least, true));
        }
        nearest.emplace(least, token);
        if (nearest.size() > kShown) nearest.erase(std::prev(nearest.end()));
    });
    std::vector<std::string> spellings;
    for (const auto& [distance, token] : nearest) {
        if (distance <= nearest.begin()->first + 1) spellings.push_back(token);
    }
    return spellings;
}

TokenPtr Lexicon::require(std::string_view input) {
    if (TokenPtr token = find(input)) return token;
    const std::vector<std::string> nearest = nearest_spellings(input);
    throw Error(
        sqlstate::undefined_object,
        {.message = concat("model ", model_.name(), " has no token ", pg::excerpt(input)),
         .hint =
             nearest.empty() ? "" : concat("The nearest spellings are ", some_of(nearest), ".")});
}

const ModelColumn* Lexicon::find_column(const std::string& name) {
    const auto cut_to = [&](const std::string& full) {
        const int length = static_cast<int>(full.size());
        return full.starts_with(name) &&
               pg::call(pg_mbcliplen, full.data(), length, NAMEDATALEN - 1) == std::ssize(name);
    };
    const ModelColumn* found = nullptr;
    for (const ModelColumn& column : model_.columns()) {
        const std::vector<std::string> names = names_of(column);
        if (std::ranges::count(names, name) == 0 && std::ranges::none_of(names, cut_to)) continue;
        if (found != nullptr && !found->origins.empty() && !column.origins.empty()) {
            throw Error(sqlstate::ambiguous_column,
                        {concat("the names of several columns of model ", model_.name(),
                                " start with ", pg::quoted(name))});
        }
        if (found == nullptr || found->origins.empty()) found = &column;
    }
    return found;
}

const ModelColumn& Lexicon::named_column(const std::string& name) {
    if (const ModelColumn* column = find_column(name)) return *column;
    std::vector<std::string> names;
    for (const ModelColumn& column : model_.columns()) names.push_back(column.name);
    // The likeliest to have been meant come first, since only some are shown.
    std::ranges::stable_sort(names, {}, [&](const std::string& own) {
        return pg::call(varstr_levenshtein, name.data(), static_cast<int>(name.size()), own.data(),
                        static_cast<int>(own.size()), 1, 1, 1, true);
    });
    throw Error(sqlstate::undefined_column,
                {.message = concat("model ", model_.name(), " has no column ", pg::quoted(name)),
                 .hint = names.empty() ? "" : concat("Its columns are ", some_of(names), ".")});
}

TokenPtr Lexicon::token_for(const std::string& column, std::optional<std::string_view> value) {
    const ModelColumn* found = model_.column(column);
    if (found == nullptr || found->origins.empty()) found = &named_column(column);
    if (value) return in_column(*found, *value);
    if (found->kind == Kind::imported) return nullptr;
    const bool refers = std::ranges::count(found->origins, column, &Origin::name) > 0;
    return exact(prefix_of(refers ? column : found->name) + std::string(kNullSpelling));
}

}  // namespace quarry::cognitive
