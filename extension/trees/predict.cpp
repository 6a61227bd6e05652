// quarry.tree_predict, quarry.tree_probabilities and quarry.tree_score.
#include <map>
#include <unordered_map>

#include "extension/pg/excerpt.h"
#include "extension/pg/varlena.h"
#include "extension/trees/labelled.h"
#include "extension/trees/model.h"

extern "C" {
#include <access/htup_details.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/typcache.h>
}

namespace quarry::trees {
namespace {

// A model, for rows of some columns. Only the features that it tests must be among them.
class Predictor {
public:
    // It keeps values in the current memory context. `whose` names the rows, for errors.
    Predictor(const Model& model, std::span<const pg::Column> columns, const std::string& whose)
        : model_(model), inputs_(model.features.size()), thresholds_(model.nodes.size()) {
        for (std::size_t i = 0; i < model.nodes.size(); ++i) {
            const std::optional<Model::Test>& test = model.nodes[i].test;
            if (!test) continue;
            pg::check_interrupts();
            const Model::Feature& feature = model.features[test->feature];
            if (inputs_[test->feature].type == nullptr)
                inputs_[test->feature] = bind(feature, columns, whose);
            if (test->threshold) thresholds_[i] = feature.type->parse(*test->threshold);
        }
    }

    const std::vector<pg::Column>& columns() const { return columns_; }

    // value_of(i) is the row's value in columns()[i].
    template <typename ValueOf>
    const Model::Node& leaf(const ValueOf& value_of) const {
        std::uint32_t node = 0;
        while (const std::optional<Model::Test>& test = model_.nodes[node].test) {
            const pg::Value value = value_of(inputs_[test->feature].column);
            node = (value ? goes_left(*test, thresholds_[node], *value) : test->missing_left)
                       ? test->left
                       : test->right;
        }
        return model_.nodes[node];
    }

private:
    struct Input {
        const FeatureType* type = nullptr;
        std::size_t column = 0;
        std::unique_ptr<TextCast> text = nullptr;
    };

    Input bind(const Model::Feature& feature, std::span<const pg::Column> columns,
               const std::string& whose) {
        const auto column = std::ranges::find(columns, feature.name, &pg::Column::name);
        if (column == columns.end()) {
            throw Error(sqlstate::undefined_column,
                        {concat(whose, " has no column ", pg::excerpt(feature.name),
                                ", which the tree tests"),
                         concat("Its columns are ", pg::listed(columns), ".")});
        }
        const FeatureType* type = FeatureType::of(column->type);
        if (type != feature.type &&
            (type == nullptr || !type->is_number() || !feature.type->is_number())) {
            throw Error(sqlstate::datatype_mismatch,
                        {.message = concat("column ", pg::quoted(feature.name), " of ", whose,
                                           " has type ", pg::call(format_type_be, column->type),
                                           ", but the tree was fitted to ", feature.type->name),
                         .hint = "Cast it."});
        }
        columns_.push_back(*column);
        return {type, columns_.size() - 1,
                type->ordered() ? nullptr : std::make_unique<TextCast>(column->type)};
    }

    bool goes_left(const Model::Test& test, Datum threshold, Datum value) const {
        const Input& input = inputs_[test.feature];
        if (input.text) {
            return std::binary_search(test.values.begin(), test.values.end(),
                                      (*input.text)(value)) != test.missing_left;
        }
        if (input.type->is_nan(value)) return test.missing_left;
        return !test.threshold ||
               input.type->at_most(value, *model_.features[test.feature].type, threshold);
    }

    const Model& model_;
    std::vector<Input> inputs_;      // by feature
    std::vector<Datum> thresholds_;  // by node
    std::vector<pg::Column> columns_;
};

// What a call site keeps while its tree, and the type of its rows, stay the same.
class Site {
public:
    explicit Site(MemoryContext context) : memory_(context) {}

    // For a call of (tree, source_row).
    static Site& of(const pg::Call& call) {
        FmgrInfo& function = *call.info()->flinfo;
        if (function.fn_extra == nullptr) {
            const Oid type = pg::call(get_fn_expr_argtype, &function, 1);
            if (!pg::call(type_is_rowtype, type)) {
                throw Error(sqlstate::datatype_mismatch,
                            {.message = concat("source_row must be a row, but has type ",
                                               pg::call(format_type_be, type)),
                             .hint = "Pass a table's name or alias, as in "
                                     "quarry.tree_predict(tree, t) FROM t."});
            }
            MemoryContext context = pg::guard([&] {
                return AllocSetContextCreate(function.fn_mcxt, "quarry tree", ALLOCSET_SMALL_SIZES);
            });
            function.fn_extra = pg::make_in<Site>(function.fn_mcxt, context);
        }
        Site& site = *static_cast<Site*>(function.fn_extra);
        site.use(call[0]);
        return site;
    }

    const Model& model() const { return model_; }

    const Model::Node& leaf(Datum row) {
        HeapTupleData tuple{};
        tuple.t_data = pg::guard([&] { return DatumGetHeapTupleHeader(row); });
        tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
        const std::pair type(HeapTupleHeaderGetTypeId(tuple.t_data),
                             HeapTupleHeaderGetTypMod(tuple.t_data));
        const std::uint64_t layout =
            pg::call(assign_record_type_identifier, type.first, type.second);
        if (!predictor_ || layout != layout_) bind(type.first, type.second);
        layout_ = layout;
        pg::guard([&] { heap_deform_tuple(&tuple, fields_, values_, nulls_); });
        return predictor_->leaf([&](std::size_t column) {
            const int field = predictor_->columns()[column].number - 1;
            return nulls_[field] ? std::nullopt : pg::Value(values_[field]);
        });
    }

private:
    void use(Datum tree) {
        const std::string_view bytes = pg::stored_bytes(tree);
        if (!tree_.empty() && bytes == tree_) return;
        tree_.clear();
        predictor_ = nullptr;
        model_ = read_model(tree);
        tree_ = bytes;
    }

    void bind(Oid type, std::int32_t typmod) {
        predictor_ = nullptr;
        MemoryContextReset(memory_);
        MemoryContext outer = MemoryContextSwitchTo(memory_);
        pg::guard([&] {
            fields_ = lookup_rowtype_tupdesc_copy(type, typmod);
            values_ = static_cast<Datum*>(palloc(fields_->natts * sizeof(Datum)));
            nulls_ = static_cast<bool*>(palloc(fields_->natts));
        });
        predictor_ = std::make_unique<Predictor>(model_, pg::columns_of(fields_), "the row");
        MemoryContextSwitchTo(outer);
    }

    MemoryContext memory_;  // for all that depends on the rows' type
    std::string tree_;
    Model model_;
    std::uint64_t layout_ = 0;
    TupleDesc fields_ = nullptr;
    Datum* values_ = nullptr;
    bool* nulls_ = nullptr;
    std::unique_ptr<Predictor> predictor_;
};

// Counts the rows of each class by the class that the tree predicts.
class ScoreEncoder final : public LabelledEncoder {
public:
    // The tree must outlive this.
    ScoreEncoder(Relation relation, const Model& model, Datum tree)
        : LabelledEncoder(relation, pg::named_column(relation, model.target)),
          tree_(pg::detoasted_bytes(tree)),
          model_(model) {}

    explicit ScoreEncoder(client::Worker& worker)
        : LabelledEncoder(worker),
          worker_(&worker),
          tree_(worker.arguments().get_text()),
          model_(read_model(pg::varlena_of(tree_))) {}

    using LabelledEncoder::target;
    const std::vector<pg::Column>& columns() const { return predictor_.columns(); }

    struct Cell {
        Word code;            // of the true class
        std::uint32_t label;  // the model's number for the predicted one
        std::uint64_t rows;
    };
    std::vector<Cell> cells() const {
        std::vector<Cell> cells;
        cells.reserve(counts_.size());
        for (const auto& [key, rows] : counts_)
            cells.push_back({static_cast<Word>(key >> 32), static_cast<std::uint32_t>(key), rows});
        return cells;
    }

    void finish() override {
        if (worker_ == nullptr) return;
        worker_->report([&](protocol::Writer& out) { save_classes(out.put_array<Cell>(cells())); });
    }

    const char* worker_name() const override { return "tree_score"; }
    void share(protocol::Writer& out) const override {
        LabelledEncoder::share(out);
        out.put_text(tree_);
    }
    void combine(std::size_t /*worker*/, protocol::Message& report) override {
        const auto theirs = report.get_array<Cell>();
        const std::vector<Word> codes = combine_classes(report);
        for (const Cell& cell : theirs) count({codes[cell.code], cell.label, cell.rows});
    }

private:
    void add_row(std::span<const pg::Value> values, Word code) override {
        count({code, predictor_.leaf([&](std::size_t column) { return values[column]; }).label, 1});
    }

    void count(const Cell& cell) {
        counts_[std::uint64_t{cell.code} << 32 | cell.label] += cell.rows;
    }

    client::Worker* worker_ = nullptr;
    std::string_view tree_;
    Model model_;
    Predictor predictor_{model_, pg::columns_of(relation()), pg::name_of(relation())};
    std::unordered_map<std::uint64_t, std::uint64_t> counts_;
};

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

// (tree, source_row)
QUARRY_FUNCTION(tree_predict) {
    Site& site = Site::of(call);
    return pg::text_datum(site.model().classes[site.leaf(call[1]).label]);
}

// (tree, source_row)
QUARRY_FUNCTION(tree_probabilities) {
    Site& site = Site::of(call);
    const Model::Node& leaf = site.leaf(call[1]);
    const auto rows = static_cast<double>(leaf.histogram.rows());
    std::vector<double> shares(site.model().classes.size());
    for (const auto [label, count] : leaf.histogram.counts)
        shares[label] = static_cast<double>(count) / std::max(rows, 1.0);
    if (rows == 0) shares[leaf.label] = 1;
    JsonText out;
    out.open('{');
    for (std::size_t label = 0; label < shares.size(); ++label)
        out.key(site.model().classes[label]).number(shares[label]);
    return out.close('}').jsonb();
}

// (tree, source)
QUARRY_FUNCTION(tree_score) {
    const Model model = read_model(call[0]);
    source::Source source(DatumGetObjectId(call[1]));
    ScoreEncoder encoder(source.relation(), model, call[0]);
    select_labelled(source, encoder.target(), encoder.columns());
    pg::Rows rows(call);

    client::Activity activity("tree_score", "reading");
    activity.begin("reading", source.estimated_rows());
    source.feed(encoder, &activity);
    Classes classes = encoder.classes();
    report_skipped(encoder.target(), classes);
    const FeatureType* type = FeatureType::of(encoder.target().type);
    if (type != nullptr && type->is_number()) spell_as_model(classes.texts, model);

    std::map<std::pair<Word, std::size_t>, std::uint64_t> counts;
    for (const auto& [code, label, count] : encoder.cells())
        counts[{classes.places[code], label}] += count;
    const pg::Scratch memory;
    for (const auto& [pair, count] : counts) {
        pg::check_interrupts();
        const pg::Scratch::Use use(memory);
        rows.add({pg::text_datum(classes.texts[pair.first]),
                  pg::text_datum(model.classes[pair.second]), pg::bigint_datum(count)});
    }
    return pg::Rows::done();
}

}  // namespace quarry::trees
