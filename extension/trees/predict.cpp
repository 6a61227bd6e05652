// quarry.tree_predict, quarry.tree_value and quarry.tree_probabilities.
#include "extension/source/row_argument.h"
#include "extension/trees/predictor.h"

namespace quarry::trees {
namespace {

// For a call of (tree, source_row).
auto& site_of(const pg::Call& call) {
    return source::ModelSite<Model, Predictor>::of(call, read_model,
                                                   "quarry.tree_predict(tree, t)");
}

}  // namespace

QUARRY_FUNCTION(tree_predict) {
    auto& site = site_of(call);
    const Model& model = site.model();
    return pg::text_datum(model.regression
                              ? source::number_text(site.reader().value(site))
                              : model.classes[model.nodes[site.reader().leaf(site)].label]);
}

QUARRY_FUNCTION(tree_value) {
    auto& site = site_of(call);
    if (site.model().regression) return Float8GetDatum(site.reader().value(site));
    throw Error(sqlstate::invalid_parameter_value,
                {.message = "the tree predicts classes, and no number",
                 .hint = "Use quarry.tree_predict, or fit the tree with task => 'regression'."});
}

QUARRY_FUNCTION(tree_probabilities) {
    auto& site = site_of(call);
    const Model& model = site.model();
    model.require_classes();
    const std::uint32_t leaf = site.reader().leaf(site);
    JsonText out;
    out.open('{');
    for (std::uint32_t label = 0; label < model.classes.size(); ++label)
        out.key(model.classes[label]).number(model.probability(leaf, label));
    return out.close('}').jsonb();
}

}  // namespace quarry::trees
