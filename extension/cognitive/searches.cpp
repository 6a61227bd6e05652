// The functions of a model that search it.
#include <set>

#include "extension/cognitive/lexicon.h"
#include "extension/cognitive/sql.h"
#include "extension/search/neighbours.h"
#include "kernels/cognitive/scores.h"

namespace quarry::cognitive {
namespace {

using Scope = std::optional<std::string>;  // a column, or nothing for all

enum class Accuracy : std::uint8_t { as_indexed, exact };

struct Scored {
    double score;
    std::string token;

    // Best first, and NaN last.
    friend bool operator<(const Scored& a, const Scored& b) {
        if (std::isnan(a.score) != std::isnan(b.score)) return std::isnan(b.score);
        return a.score > b.score || (!(a.score < b.score) && a.token < b.token);
    }
};

// One call: its model, the tokens that it was given, and the rows that it returns.
class Search {
public:
    Search(pg::Call& call, const char* job)
        : lexicon_(DatumGetObjectId(call.next_required("model"))),
          rows_(call),
          activity_(job, "searching") {}

    // False if any is NULL, and then no row is like it.
    bool take_inputs(pg::Call& call, int count) {
        std::vector<std::string> texts;
        for (int i = 0; i < count; ++i) {
            if (std::optional<std::string> text = call.next_text())
                texts.push_back(std::move(*text));
        }
        if (std::ssize(texts) == count) take_inputs(texts);
        return !inputs_.empty();
    }
    void take_inputs(std::span<const std::string> texts) {
        for (const std::string& text : texts) {
            pg::check_interrupts();
            left_out_.insert(inputs_.emplace_back(lexicon_.require(text))->text);
        }
    }

    std::span<const TokenPtr> inputs() const { return inputs_; }
    Vector vector(std::size_t input) const { return inputs_[input]->vector; }
    std::span<const ModelColumn> columns() { return lexicon_.model().columns(); }

    // Calls find(scope), which returns how many rows it found. Reading the model's columns would
    // add much to a short search, so a name is checked only when it finds nothing.
    template <typename Find>
    void among(const std::optional<std::string>& name, const Scope& usual, const Find& find) {
        if (!name || *name == "*") return static_cast<void>(find(name ? std::nullopt : usual));
        const bool plain =
            name->size() < NAMEDATALEN - MAX_MULTIBYTE_CHAR_LEN && name->find('.') == name->npos;
        if (plain && find(name) > 0) return;
        const std::string& column = lexicon_.named_column(*name).name;
        if (!plain) find(column);
    }

    // Returns the tokens nearest to a query, with `sign` times their cosine.
    std::uint64_t add_nearest(Vector query, double sign, std::uint64_t k, const Scope& scope,
                              Accuracy accuracy) {
        std::uint64_t found = 0;
        search::Corpus corpus = open(scope);
        find(corpus, query, k, accuracy, [&](const search::Neighbour& row) {
            add(pg::detoasted_bytes(row.key.value_or(0)), sign * (1 - row.distance));
            ++found;
        });
        return found;
    }

    // Keeps the k best of `best` and of the scope's tokens that `wanted` takes. See scores.h.
    template <typename Score, typename Wanted>
    void find_best(const Score& score, std::uint64_t k, const Scope& scope, const Wanted& wanted,
                   std::set<Scored>& best) {
        search::Corpus corpus = open(scope);
        corpus.expect_dimensions(static_cast<std::uint32_t>(vector(0).size()));
        corpus.keep_rows();
        std::vector<float> probes;
        for (const std::vector<float>& probe : score.probes)
            probes.insert(probes.end(), probe.begin(), probe.end());
        for (std::uint64_t depth = 2 * k + 16; k > 0; depth *= 4) {
            std::vector<double> last(score.probes.size());
            std::uint64_t reached = 0;
            find(corpus, probes, depth, Accuracy::exact, [&](const search::Neighbour& row) {
                last[row.query] = 1 - row.distance;
                reached = std::max(reached, row.rank);
                const TokenPtr token = lexicon_.exact(pg::detoasted_bytes(row.key.value_or(0)));
                if (!token || !wanted(*token)) return;
                best.insert({score.score(token->vector), token->text});
                if (best.size() > k) best.erase(std::prev(best.end()));
            });
            if (reached < depth) return;
            // A cosine that is NaN fails the test, until all rows have been seen.
            if (best.size() == k &&
                std::ranges::none_of(last, [](double x) { return std::isnan(x); }) &&
                best.rbegin()->score > score.ceiling(last)) {
                return;
            }
        }
    }

    void add(std::string_view token, double similarity) {
        const std::optional<std::string_view> value =
            inputs_.front()->imported ? token : value_in(token);
        rows_.add({pg::text_datum(token), value ? pg::Value(pg::text_datum(*value)) : std::nullopt,
                   Float8GetDatum(similarity)});
    }
    pg::Rows& rows() { return rows_; }

private:
    search::Corpus open(const Scope& scope) {
        search::RelationArguments arguments{lexicon_.model().oid(),
                                            {"", kAttributes[attribute::vector].name},
                                            {"", kAttributes[attribute::token].name}};
        if (scope)
            arguments.label = {kAttributes[attribute::column_name].name, pg::text_datum(*scope)};
        arguments.metric = Metric::cosine;
        return search::Corpus(arguments);
    }

    void find(search::Corpus& corpus, std::span<const float> queries, std::uint64_t k,
              Accuracy accuracy, const std::function<void(const search::Neighbour&)>& emit) {
        const std::size_t length = vector(0).size();
        search::Spec spec{Metric::cosine, static_cast<std::uint32_t>(length), 0,
                          corpus.needs_payloads()};
        corpus.expect_dimensions(spec.dimensions);
        if (k == 0) return;
        // The inputs are likely to be among the nearest.
        const std::uint64_t rows = k + left_out_.size();
        spec.k = search::first_round_size(corpus, spec, length, rows);
        if (spec.k <= rows) corpus.keep_rows();
        spec.k = std::min(spec.k, search::largest_round(spec, length, queries.size() / length));
        activity_.begin("searching", corpus.estimated_rows() * (queries.size() / length));
        const auto excluded = [&](std::size_t /*query*/, pg::Value key) {
            return !key || left_out_.contains(pg::detoasted_bytes(*key));
        };
        search::find_neighbours(corpus,
                                {spec, k, {queries}, excluded, emit, accuracy == Accuracy::exact},
                                activity_, record_);
    }

    client::JobRecord record_;
    client::JobTimer timer_{record_};
    Lexicon lexicon_;
    pg::Rows rows_;
    client::Activity activity_;
    std::vector<TokenPtr> inputs_;
    std::set<std::string, std::less<>> left_out_;
};

// An approximate index is made for queries that lie among its rows, which the opposite of one does
// not.
Datum most_or_least(pg::Call& call, const char* job, double sign) {
    Search search(call, job);
    const bool given = search.take_inputs(call, 1);
    const std::uint32_t k = call.next_count("k", {0});
    if (!given) return pg::Rows::done();
    std::vector<float> query = search.inputs().front()->vector;
    for (float& value : query) value *= static_cast<float>(sign);
    search.among(call.next_name(), search.inputs().front()->column, [&](const Scope& scope) {
        return search.add_nearest(query, sign, k, scope,
                                  sign > 0 ? Accuracy::as_indexed : Accuracy::exact);
    });
    return pg::Rows::done();
}

}  // namespace

// Both are (model, token, k, among).
QUARRY_FUNCTION(most_similar) { return most_or_least(call, "most_similar", 1); }
QUARRY_FUNCTION(least_similar) { return most_or_least(call, "least_similar", -1); }

// quarry.analogy(model, a, b, c, k, among, method)
QUARRY_FUNCTION(analogy) {
    Search search(call, "analogy");
    const bool given = search.take_inputs(call, 3);
    const std::uint32_t k = call.next_count("k", {0});
    const std::optional<std::string> among = call.next_name();
    pg::Call(call).next_required("method");
    const bool adds = source::next_choice(call, "method", std::array{"3cosadd", "3cosmul"}) == 0;
    if (!given) return pg::Rows::done();

    const Vector a = search.vector(0);
    const Vector b = search.vector(1);
    const Vector c = search.vector(2);
    search.among(among, search.inputs()[1]->column, [&](const Scope& scope) -> std::uint64_t {
        if (adds)
            return search.add_nearest(blend({{-1, a}, {1, b}, {1, c}}), 1, k, scope,
                                      Accuracy::as_indexed);
        std::set<Scored> best;
        search.find_best(
            CosMul{a, b, c}, k, scope, [](const Token&) { return true; }, best);
        for (const auto& [score, token] : best) search.add(token, score);
        return best.size();
    });
    return pg::Rows::done();
}

// quarry.semantic_cluster(model, tokens, k, among)
QUARRY_FUNCTION(semantic_cluster) {
    Search search(call, "semantic_cluster");
    const auto tokens = source::next_strings(call, "tokens");
    const std::uint32_t k = call.next_count("k", {0});
    if (!tokens) return pg::Rows::done();
    if (tokens->empty())
        throw Error(sqlstate::invalid_parameter_value, {"tokens must not be empty"});
    search.take_inputs(*tokens);

    Scope usual = search.inputs().front()->column;
    for (const TokenPtr& token : search.inputs()) {
        if (usual != token->column) usual.reset();
    }
    search.among(call.next_name(), usual, [&](const Scope& scope) {
        return search.add_nearest(direction_of(search.inputs()), 1, k, scope, Accuracy::as_indexed);
    });
    return pg::Rows::done();
}

// quarry.explain_similarity(model, a, b, k). Neither a token that stands for one row explains
// anything, nor another key of the inputs' own table.
QUARRY_FUNCTION(explain_similarity) {
    Search search(call, "explain_similarity");
    const bool given = search.take_inputs(call, 2);
    const std::uint32_t k = call.next_count("k", {0});
    if (!given) return pg::Rows::done();

    const Closeness closeness{search.vector(0), search.vector(1)};
    std::set<Scored> best;
    for (const ModelColumn& column : search.columns()) {
        const bool imported = column.kind == Kind::imported;
        const bool own_key =
            column.is_key() && std::ranges::count(search.inputs(), column.name, &Token::column) > 0;
        if (own_key || (!imported && column.repeated == 0)) continue;
        search.find_best(
            closeness, k, column.name,
            [&](const Token& token) { return imported || token.count > 1; }, best);
    }
    for (const auto& [score, token] : best)
        search.rows().add({pg::text_datum(token), Float8GetDatum(score)});
    return pg::Rows::done();
}

}  // namespace quarry::cognitive
