#include "extension/trees/table.h"

#include "extension/source/key_columns.h"
#include "extension/trees/score_encoder.h"

namespace quarry::trees {
namespace {

void append_places(std::span<const Word> codes, std::span<const Word> places,
                   std::vector<Word>& out) {
    for (const Word code : codes) out.push_back(places[code]);
}

void add_feature(const KeyEncoder& encoder, std::size_t column, Survey& survey) {
    const source::ColumnProfile& profile = encoder.profiles()[column];
    const KeyEncoder::Reading& reading = encoder.readings()[column];
    Feature feature{kind_of(profile.type()), reading.words, survey.problem.key_words(), 0,
                    profile.nulls() + profile.nans() > 0};
    source::Categories::Sorted sorted;
    std::vector<Word> numbers;
    if (const source::Categories* found = profile.categories()) {
        sorted = found->by_text();
        numbers.push_back(0);
        for (const Word place : sorted.places) numbers.push_back(place + 1);
        feature.categories = static_cast<std::uint32_t>(sorted.texts.size() + 1);
    }
    for (std::size_t reader = 0; Recoding & recoding : survey.recodings) {
        std::vector<Word> own = numbers;
        if (reader++ > 0 && !numbers.empty()) {
            const auto& codes = encoder.workers()[reader - 2].categories;
            own.resize(1);
            if (!codes.empty()) append_places(codes[column], std::span(numbers).subspan(1), own);
        }
        for (std::uint32_t word = 0; word < reading.words; ++word) {
            recoding.sent_planes.push_back(reading.first + word);
            recoding.numbers.push_back(own);
        }
    }
    survey.problem.features.push_back(feature);
    survey.categories.push_back(std::move(sorted.texts));
    survey.model.features.push_back(
        {profile.column().name, &profile.type(), profile.nulls(), profile.nans()});
}

void set_scale(const source::NumberSummary& values, Variable& variable) {
    variable.set_range(values.least, values.most, values.mean());
    variable.variance = values.variance() / variable.step / variable.step;
}

// Of the numbers among the features, those that go most closely with the target.
void add_regressors(const KeyEncoder& encoder, std::span<const std::size_t> columns,
                    Survey& survey) {
    std::vector<std::pair<double, std::uint32_t>> found;
    for (std::uint32_t feature = 0; feature < columns.size(); ++feature) {
        const KeyEncoder::Regressor* one = encoder.readings()[columns[feature]].regressor.get();
        if (one == nullptr || !one->own.varies()) continue;
        const long double products =
            one->products.value() - one->own.sum.value() * one->targets.value() / one->own.count;
        const long double squares = static_cast<long double>(one->own.variance()) * one->own.count;
        found.emplace_back(squares > 0 ? -products * products / squares : 0, feature);
    }
    std::ranges::sort(found);
    if (found.size() > kMaxRegressors) found.resize(kMaxRegressors);
    for (const auto& [strength, feature] : found) {
        const KeyEncoder::Reading& reading = encoder.readings()[columns[feature]];
        Variable variable{survey.problem.features[feature].kind, reading.words, reading.first};
        set_scale(reading.regressor->own, variable);
        survey.problem.variables.push_back(variable);
        survey.regressors.push_back(feature);
        survey.model.features[feature].mean = value_of(variable, variable.mean);
    }
}

// A regression's target, and the weight.
void add_numbers(const KeyEncoder& encoder, Survey& survey) {
    if (encoder.target().regression) {
        const source::NumberSummary& targets = encoder.targets();
        Variable variable{.sent_first = encoder.target_at()};
        set_scale(targets, variable);
        survey.problem.variables.push_back(variable);
        survey.model.range = {targets.least, targets.most};
    }
    if (encoder.target().weight) {
        const source::NumberSummary& weights = encoder.weights();
        Variable variable{.sent_first = encoder.weight_at()};
        variable.set_range(0, weights.most, weights.mean());
        const double spread = std::sqrt(weights.variance()) / weights.mean();
        survey.problem.weights = {variable, 1 + spread * spread};
    }
}

}  // namespace

TrainingTable::TrainingTable(const TableRequest& request)
    : request_(request),
      source_(request.relation),
      target_{pg::named_column(source_.relation(), request.target), std::nullopt,
              request.regression.value_or(false)} {
    Relation relation = source_.relation();
    std::vector taken{target_.column};
    if (request.weight)
        target_.weight = taken.emplace_back(pg::named_column(relation, *request.weight));
    target_.check(relation);
    const ColumnType* type = ColumnType::of(target_.column.type);
    format_.features = source::choose_columns(relation, request.features, "features", taken);
    format_.linear = request.linear;
    format_.may_regress = !request.regression && type != nullptr && type->is_number();
    if (format_.features.columns.empty()) {
        throw no_usable_feature(request.features ? "features is empty."
                                                 : format_.features.left_out.sentences());
    }
    for (const pg::Column& column : format_.features.columns) {
        if (column.number == target_.column.number) {
            throw Error(
                sqlstate::invalid_parameter_value,
                {concat("column ", pg::quoted(column.name), " is both the target and a feature")});
        }
        format_.words.push_back(
            usual_words(*ColumnType::of(column.type),
                        TupleDescAttr(relation->rd_att, column.number - 1)->atttypmod));
    }
    selected_ = target_.numbers(format_.features.columns);
    if (request.holdout > 0) {
        const std::vector<AttrNumber> keys = holdout_keys();
        selected_.insert(selected_.end(), keys.begin(), keys.end());
        keys_ = keys.size();
    }
    source_.select(selected_);
}

// None if the user may not read them.
std::vector<AttrNumber> TrainingTable::holdout_keys() const {
    std::vector<AttrNumber> keys = source::numbers_of(source::key_columns(source_.relation()));
    if (!pg::may_select(source_.relation(), keys)) keys.clear();
    return keys;
}

Error TrainingTable::no_usable_feature(std::string detail) const {
    return {sqlstate::undefined_column,
            {concat(pg::name_of(source_.relation()), " has no usable feature"), std::move(detail),
             source::kColumnTypesHint}};
}

Survey TrainingTable::send(client::IterativeJob& job, client::Activity& activity) {
    activity.begin("reading", source_.estimated_rows());
    if (std::exchange(format_.must_regress, false)) {
        target_.regression = true;
        format_.may_regress = false;
    }
    if (request_.holdout > 0) {
        std::vector<Oid> types(selected_.size());
        for (std::size_t i = 0; i < types.size(); ++i)
            types[i] = pg::column_at(source_.relation(), selected_[i]).type;
        holdout_ = std::make_unique<Holdout>(request_.holdout, request_.seed, types, keys_);
    }
    KeyEncoder encoder(source_.relation(), target_, format_, job, holdout_.get());
    source_.feed(encoder, &activity);
    return survey(encoder);
}

// A regression has one class, which every reader has numbered 0.
void TrainingTable::survey_target(const KeyEncoder& encoder, Survey& survey) const {
    source::Categories::Sorted classes =
        target_.regression ? source::Categories::Sorted{{}, {encoder.targets().count}, {0}}
                           : encoder.classes();
    survey.problem.class_rows = classes.rows;
    survey.skipped = encoder.skipped();
    const std::uint64_t rows = survey.problem.rows();
    if (rows == 0) {
        throw Error(
            sqlstate::data_exception,
            {concat(pg::name_of(source_.relation()), " has no rows to fit a tree to"),
             survey.skipped.weightless > 0 ? "No row has both a target and a weight."
             : survey.skipped.unlabelled > 0
                 ? concat("Column ", pg::quoted(target_.column.name), " is NULL in every row.")
             : holdout_ ? "It is empty, or the holdout took them all."
                        : ""});
    }
    if (classes.rows.size() > source::kFewValues && 2 * classes.rows.size() > rows) {
        throw too_many_classes(source_.relation(), target_.column,
                               concat("It has ", classes.rows.size(), " in ", rows, " rows."));
    }
    survey.recodings.assign(1 + encoder.workers().size(),
                            {encoder.class_at(), {}, {}, classes.places});
    for (std::size_t i = 0; !target_.regression && i < encoder.workers().size(); ++i) {
        std::vector<Word>& labels = survey.recodings[i + 1].labels = {};
        append_places(encoder.workers()[i].classes, classes.places, labels);
    }
    survey.model.target = target_.column.name;
    survey.model.regression = target_.regression;
    survey.model.classes = std::move(classes.texts);
    if (target_.weight) survey.model.weight = target_.weight->name;
}

Survey TrainingTable::survey(const KeyEncoder& encoder) const {
    static_assert(source::kMaxCategories <= kMaxCategories);
    Survey survey;
    survey_target(encoder, survey);
    survey.left_out = format_.features.left_out;
    const std::vector<bool> usable =
        source::ColumnProfile::usable(encoder.profiles(), survey.problem.rows(), survey.left_out);
    std::vector<std::size_t> columns;  // by feature
    for (std::size_t i = 0; i < usable.size(); ++i) {
        if (usable[i]) add_feature(encoder, columns.emplace_back(i), survey);
    }
    if (columns.empty()) throw no_usable_feature(survey.left_out.sentences());
    add_regressors(encoder, columns, survey);
    add_numbers(encoder, survey);
    return survey;
}

void TrainingTable::report(const Survey& survey) const {
    survey.skipped.report(target_);
    survey.left_out.report("features");
    const ColumnType* type = ColumnType::of(target_.column.type);
    const std::size_t classes = survey.model.classes.size();
    if (request_.regression || type == nullptr || !type->ordered() || classes <= source::kFewValues)
        return;
    pg::notice(concat("took the ", classes, " different values of ",
                      pg::quoted(target_.column.name), " for classes"),
               "To predict a date, a time or an interval, extract its epoch in a view.");
}

std::optional<Scores> TrainingTable::score_holdout(const Model& model) const {
    if (!holdout_) return std::nullopt;
    ScoreEncoder encoder(source_.relation(), target_, model);
    // The encoder wants only the features that the tree reads, in its own order.
    std::vector<std::size_t> places;
    for (const AttrNumber number : target_.numbers(encoder.columns()))
        places.push_back(std::ranges::find(selected_, number) - selected_.begin());
    std::vector<pg::Value> values(places.size());
    holdout_->read([&](const source::Row& row) {
        for (std::size_t i = 0; i < places.size(); ++i) values[i] = row.values[places[i]];
        encoder.add({values, row.id});
    });
    Scores scores = encoder.scores();
    if (scores.rows > 0) return scores;
    throw Error(sqlstate::data_exception, {.message = concat("the holdout has none of the rows of ",
                                                             pg::name_of(source_.relation())),
                                           .hint = "Raise holdout, or leave it out."});
}

}  // namespace quarry::trees
