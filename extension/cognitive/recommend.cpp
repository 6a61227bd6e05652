// quarry.recommend.
#include "extension/client/activity.h"
#include "extension/cognitive/call_site.h"
#include "extension/cognitive/sql.h"

namespace quarry::cognitive {
namespace {

struct Candidate {
    double score;
    std::string_view token;
};

// Items that no near peer has come last, by their cosine to the token, less 1.
void add_by_similarity(Lexicon& lexicon, const Token& token, const std::string& column,
                       const Dictionary& items, std::span<const double> scores,
                       std::vector<Candidate>& candidates) {
    lexicon.model().scan(column, [&](const Model::Listed& listed) {
        const std::optional<std::uint32_t> item = items.find(listed.token);
        if (!item || scores[*item] != 0) return;
        const Vector vector = pg::real_vector(listed.vector);
        lexicon.check_length(vector.size(), listed.token);
        candidates.push_back(
            {std::fmax(cosine_similarity(token.vector, vector), -1) - 1, items[*item]});
    });
}

// Whole numbers that training took for amounts may have been ids.
void warn_of_bins(const ModelColumn* column) {
    const auto is_whole = [](double edge) { return edge == std::trunc(edge); };
    if (column == nullptr || column->kind != Kind::number || column->bins.empty() ||
        !std::ranges::all_of(column->edges, is_whole)) {
        return;
    }
    const std::string message =
        concat("recommend sees only the bins of column ", pg::quoted(column->name));
    if (is_first_notice(message))
        pg::notice(message,
                   "If it holds ids, end its name in _id or cast it to text, and train again.");
}

}  // namespace

// quarry.recommend(model, token, among, k)
QUARRY_FUNCTION(recommend) {
    call.next_required("model");
    CallSite& site = CallSite::of(call);
    Lexicon& lexicon = site.lexicon();
    const std::optional<std::string> input = call.next_text();
    const std::string among = NameStr(*DatumGetName(call.next_required("among")));
    const std::size_t k = call.next_count("k", {0});
    lexicon.model().require_profiles("recommend");
    const std::string& column = lexicon.named_column(among).name;
    pg::Rows rows(call);
    if (!input) return pg::Rows::done();
    const TokenPtr token = lexicon.require(*input);

    warn_of_bins(lexicon.model().column(token->column));
    warn_of_bins(lexicon.model().column(column));

    const client::Activity activity("recommend", "searching");
    const CallSite::Occurrences& peers = site.occurrences(token->column);
    const CallSite::Occurrences& items = site.occurrences(column);
    const std::optional<std::uint32_t> own = peers.tokens.find(token->text);
    if (!own) return pg::Rows::done();
    SerialExecutor executor(pg::check_interrupts);
    std::vector<double> scores = score_items(peers.postings, *own, items.postings, executor);
    if (&peers == &items) scores[*own] = kLeftOut;

    std::vector<Candidate> candidates;
    for (std::uint32_t item = 0; item < scores.size(); ++item) {
        if (scores[item] > 0) candidates.push_back({scores[item], items.tokens[item]});
    }
    if (candidates.size() < k && std::ranges::count(scores, 0) > 0)
        add_by_similarity(lexicon, *token, column, items.tokens, scores, candidates);
    const auto best = std::span(candidates).first(std::min(k, candidates.size()));
    std::ranges::partial_sort(candidates, candidates.begin() + std::ssize(best),
                              [](const Candidate& a, const Candidate& b) {
                                  pg::check_interrupts();
                                  return a.score != b.score ? a.score > b.score : a.token < b.token;
                              });
    for (const auto& [score, text] : best) {
        const std::optional<std::string_view> value = value_in(text);
        rows.add({pg::text_datum(text), value ? pg::Value(pg::text_datum(*value)) : std::nullopt,
                  Float8GetDatum(score)});
    }
    return pg::Rows::done();
}

}  // namespace quarry::cognitive
