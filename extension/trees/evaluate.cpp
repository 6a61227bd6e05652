// quarry.tree_score, quarry.tree_evaluate and quarry.tree_importance.
#include <map>
#include <numeric>

#include "extension/pg/varlena.h"
#include "extension/trees/score_encoder.h"

namespace quarry::trees {
namespace {

template <typename Use>
void score(const char* job, const Model& model, Datum tree, Oid relation,
           const std::optional<std::string>& weight, const Use& use) {
    source::Source source(relation);
    Target target{pg::named_column(source.relation(), model.target), std::nullopt,
                  model.regression};
    if (weight) target.weight = pg::named_column(source.relation(), *weight);
    target.check(source.relation());
    ScoreEncoder encoder(source.relation(), target, model, pg::detoasted_bytes(tree));
    source.select(target.numbers(encoder.columns()));

    client::Activity activity(job, "reading");
    activity.begin("reading", source.estimated_rows());
    source.feed(encoder, &activity);
    encoder.skipped().report(target);
    use(encoder);
}

// In nats, times the weight of the rows.
double entropy_of(const Summary& node) {
    const double total = node.weight();
    double sum = 0;
    for (const ClassCount& count : node.counts)
        sum += count.weight > 0 ? count.weight * std::log(total / count.weight) : 0;
    return sum;
}

// How much purer a test's two sides are than its node.
long double gain_of(const Model& model, const Model::Node& node, const Model::Test& test) {
    const Model::Node& left = model.nodes[test.left];
    const Model::Node& right = model.nodes[test.right];
    if (model.regression) return left.fit.squares_between(right.fit);
    return std::max(entropy_of(node.summary) - entropy_of(left.summary) - entropy_of(right.summary),
                    0.0);
}

}  // namespace

// (tree, source)
QUARRY_FUNCTION(tree_score) {
    const Model model = read_model(call[0]);
    model.require_classes();
    pg::Rows rows(call);
    score("tree_score", model, call[0], DatumGetObjectId(call[1]), std::nullopt,
          [&](const ScoreEncoder& encoder) {
              const ScoreEncoder::Confusion found = encoder.confusion();
              std::map<std::pair<Word, Word>, std::uint64_t> counts;
              for (const LeafClass& cell : found.cells)
                  counts[{cell.label, model.nodes[cell.leaf].label}] += cell.rows;
              const pg::Scratch memory;
              for (const auto& [pair, count] : counts) {
                  pg::check_interrupts();
                  const pg::Scratch::Use use(memory);
                  rows.add({pg::text_datum(found.classes[pair.first]),
                            pg::text_datum(model.classes[pair.second]), pg::bigint_datum(count)});
              }
          });
    return pg::Rows::done();
}

// (tree, source, weight)
QUARRY_FUNCTION(tree_evaluate) {
    pg::Rows rows(call);
    const pg::Value tree = call.next();
    const Oid source = DatumGetObjectId(call.next_required("source"));
    if (!tree) return pg::Rows::done();
    score("tree_evaluate", read_model(*tree), *tree, source, call.next_name(),
          [&](const ScoreEncoder& encoder) {
              for (const auto& [name, value] : encoder.scores().metrics) {
                  rows.add({pg::text_datum(name),
                            value ? pg::Value(Float8GetDatum(*value)) : std::nullopt});
              }
          });
    return pg::Rows::done();
}

// (tree)
QUARRY_FUNCTION(tree_importance) {
    const Model model = read_model(call[0]);
    std::vector<long double> gains(model.features.size());
    for (const Model::Node& node : model.nodes) {
        pg::check_interrupts();
        if (node.test) gains[node.test->feature] += gain_of(model, node, *node.test);
        for (const Model::Term& term : node.fit.terms)
            gains[term.feature] += static_cast<long double>(term.explained) * node.fit.weight;
    }
    const long double total = std::accumulate(gains.begin(), gains.end(), 0.0L);
    std::vector<std::size_t> order(gains.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return gains[i]; });
    pg::Rows rows(call);
    for (const std::size_t i : order) {
        rows.add({pg::text_datum(model.features[i].name),
                  Float8GetDatum(total > 0 ? static_cast<double>(gains[i] / total) : 0)});
    }
    return pg::Rows::done();
}

}  // namespace quarry::trees
