// The functions of tokens that give one value, and so may be called for every row of a table.
#include "extension/cognitive/call_site.h"
#include "extension/cognitive/sql.h"
#include "extension/pg/vectors.h"
#include "kernels/cognitive/mixture.h"

namespace quarry::cognitive {
namespace {

Lexicon& lexicon_of(pg::Call& call) { return CallSite::of(call).lexicon(); }

// A number is as common as a row that has only it, which its bin cannot tell.
std::optional<double> commonality_of_number(Model& model, const ModelColumn& column,
                                            std::string_view input) {
    if (!column.measured || column.bins.empty() || column.origins.empty()) return std::nullopt;
    if (const std::string prefix = prefix_of(column.name); input.starts_with(prefix))
        input.remove_prefix(prefix.size());
    const std::optional<double> number = parse_position(column.kind, input);
    const TableProfile* profile = model.profile(column.origins.front().table);
    if (!number || !std::isfinite(*number) || profile == nullptr) return std::nullopt;
    const RowValue value =
        RowValue::number(static_cast<std::uint32_t>(&column - model.columns().data()), *number);
    return commonality_of(*profile, std::span(&value, 1));
}

}  // namespace

// quarry.similarity(model, a, b)
QUARRY_FUNCTION(similarity) {
    Lexicon& lexicon = lexicon_of(call);
    const TokenPtr a = lexicon.find(pg::detoasted_bytes(call[1]));
    const TokenPtr b = lexicon.find(pg::detoasted_bytes(call[2]));
    return a && b ? Float8GetDatum(cosine_similarity(a->vector, b->vector)) : null(call);
}

// quarry.embedding(model, token)
QUARRY_FUNCTION(embedding) {
    const TokenPtr token = lexicon_of(call).find(pg::detoasted_bytes(call[1]));
    return token ? array_of(token->vector) : null(call);
}

// quarry.commonality(model, token)
QUARRY_FUNCTION(commonality) {
    Lexicon& lexicon = lexicon_of(call);
    const std::string_view input = pg::detoasted_bytes(call[1]);
    const TokenPtr token = lexicon.find(input);
    if (!token) return null(call);
    if (token->commonality && input == token->text) return Float8GetDatum(*token->commonality);
    const ModelColumn* column = lexicon.model().column(token->column);
    if (const std::optional<double> stored = token->commonality) {
        const std::optional<double> own =
            column == nullptr ? stored : commonality_of_number(lexicon.model(), *column, input);
        return Float8GetDatum(own.value_or(*stored));
    }
    // Imported words have only their vectors to go by, and so have the tokens of format 1.
    if (lexicon.model().profile("") != nullptr) return null(call);
    if (column == nullptr) {
        throw Error(sqlstate::object_not_in_prerequisite_state,
                    {concat("model ", lexicon.model().name(), " has no centroid of its column ",
                            pg::excerpt(token->column)),
                     "The row whose \"about\" holds it was deleted, or is hidden by a policy."});
    }
    lexicon.check_length(column->centroid.size(), column->name);
    return Float8GetDatum(cosine_similarity(token->vector, column->centroid));
}

// quarry.odd_one_out(model, tokens)
QUARRY_FUNCTION(odd_one_out) {
    Lexicon& lexicon = lexicon_of(call);
    std::vector<Datum> texts;
    std::vector<TokenPtr> tokens;
    pg::ArrayElements(call[1]).for_each([&](pg::Value given) {
        texts.push_back(given.value_or(0));
        tokens.push_back(given ? lexicon.find(pg::detoasted_bytes(*given)) : nullptr);
    });
    if (tokens.empty() || std::ranges::count(tokens, nullptr) > 0) return null(call);
    const std::vector<float> mean = direction_of(tokens);
    // A vector of zeros is like nothing.
    const auto odd = std::ranges::min_element(tokens, {}, [&](const TokenPtr& token) {
        pg::check_interrupts();
        const double similarity = cosine_similarity(token->vector, mean);
        return std::isnan(similarity) ? -2 : similarity;
    });
    return pg::text_datum(pg::detoasted_bytes(texts[odd - tokens.begin()]));
}

// quarry.token(model, column_name, value)
QUARRY_FUNCTION(token) {
    const pg::Value model = call.next();
    const std::optional<std::string> column = call.next_name();
    const pg::Value value = call.next();
    if (!model || !column) return null(call);
    const TokenPtr token = lexicon_of(call).token_for(
        *column, value ? std::optional(pg::detoasted_bytes(*value)) : std::nullopt);
    return token ? pg::text_datum(token->text) : null(call);
}

}  // namespace quarry::cognitive
