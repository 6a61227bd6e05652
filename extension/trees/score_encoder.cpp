#include "extension/trees/score_encoder.h"

#include <map>

#include "extension/pg/varlena.h"

namespace quarry::trees {
namespace {

// 2, 2.0 and 2.00 are one class, and other rows may write it otherwise than the training rows did.
void spell_as_model(std::span<std::string> numbers, const Model& model) {
    std::map<std::string_view, std::string_view> spellings;
    for (const std::string& name : model.classes)
        spellings.emplace(pg::without_trailing_zeros(name), name);
    for (std::string& number : numbers) {
        const auto found = spellings.find(pg::without_trailing_zeros(number));
        if (found != spellings.end()) number = found->second;
    }
}

}  // namespace

QUARRY_WORKER(tree_score) {
    ScoreEncoder encoder(worker);
    source::feed(worker, encoder);
}

ScoreEncoder::ScoreEncoder(Relation relation, const Target& target, Model model,
                           std::string_view tree)
    : LabelledEncoder(relation, target), tree_(tree), model_(std::move(model)) {}

ScoreEncoder::ScoreEncoder(client::Worker& worker)
    : LabelledEncoder(worker),
      worker_(&worker),
      tree_(worker.arguments().get_text()),
      model_(read_model(pg::varlena_of(tree_))) {}

void ScoreEncoder::add_row(std::span<const pg::Value> values, const Label& label) {
    const auto row = [&](std::size_t column) { return values[column]; };
    if (!model_.regression) return count({label.code, predictor_.leaf(row), 1, label.weight});
    errors_.add(label.value, predictor_.value(row), label.weight, model_.nodes[0].fit.mean);
}

void ScoreEncoder::count(const LeafClass& more) {
    LeafClass& cell = cells_[std::uint64_t{more.label} << 32 | more.leaf];
    cell = {more.label, more.leaf, cell.rows + more.rows, cell.weight + more.weight};
}

std::vector<LeafClass> ScoreEncoder::cells() const {
    std::vector<LeafClass> all;
    all.reserve(cells_.size());
    for (const auto& [key, cell] : cells_) all.push_back(cell);
    return all;
}

void ScoreEncoder::finish() {
    if (worker_ == nullptr) return;
    worker_->report([&](protocol::Writer& out) {
        save_classes(out.put(errors_).put_array<LeafClass>(cells()));
    });
}

void ScoreEncoder::share(protocol::Writer& out) const {
    LabelledEncoder::share(out);
    out.put_text(tree_);
}

void ScoreEncoder::combine(std::size_t /*worker*/, protocol::Message& report) {
    errors_.add(report.get<RegressionErrors>());
    const auto theirs = report.get_array<LeafClass>();
    const std::vector<Word> codes = combine_classes(report);
    for (const LeafClass& cell : theirs)
        count({codes[cell.label], cell.leaf, cell.rows, cell.weight});
}

ScoreEncoder::Confusion ScoreEncoder::confusion() const {
    source::Categories::Sorted sorted = classes();
    const ColumnType* type = ColumnType::of(target().column.type);
    if (type != nullptr && type->is_number()) spell_as_model(sorted.texts, model_);
    Confusion confusion{std::move(sorted.texts), cells()};
    for (LeafClass& cell : confusion.cells) cell.label = sorted.places[cell.label];
    return confusion;
}

Scores ScoreEncoder::scores() const {
    if (model_.regression) return errors_.scores();
    Confusion found = confusion();
    std::map<std::string_view, std::uint32_t> labels;
    for (const std::string& name : model_.classes) labels.try_emplace(name, labels.size());
    for (const std::string& name : found.classes) labels.try_emplace(name, labels.size());
    for (LeafClass& cell : found.cells) cell.label = labels[found.classes[cell.label]];
    return class_scores(model_, std::move(found.cells));
}

}  // namespace quarry::trees
