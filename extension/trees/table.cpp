#include "extension/trees/table.h"

#include <numeric>

extern "C" {
#include <access/sysattr.h>
#include <catalog/pg_constraint.h>
#include <utils/builtins.h>
}

namespace quarry::trees {
namespace {

// So few values are taken for categories or classes, however few rows each has.
constexpr std::size_t kFewValues = 20;

const FormData_pg_attribute& attribute(Relation relation, const pg::Column& column) {
    return *TupleDescAttr(relation->rd_att, column.number - 1);
}

std::vector<pg::Column> default_features(Relation relation, const pg::Column& target) {
    Oid constraint = InvalidOid;
    const Bitmapset* key =
        pg::call(get_primary_key_attnos, RelationGetRelid(relation), true, &constraint);
    std::vector<pg::Column> columns = pg::columns_of(relation);
    std::erase_if(columns, [&](const pg::Column& column) {
        const bool in_key =
            key == nullptr ? column.name == "id"
                           : bms_is_member(column.number - FirstLowInvalidHeapAttributeNumber, key);
        return in_key || column.number == target.number || FeatureType::of(column.type) == nullptr;
    });
    return columns;
}

std::vector<pg::Column> named_features(Relation relation, const pg::Column& target,
                                       std::span<const std::string> names) {
    std::vector<pg::Column> columns;
    for (const std::string& name : names) {
        pg::Column column = pg::named_column(relation, name);
        if (column.number == target.number) {
            throw Error(sqlstate::invalid_parameter_value,
                        {concat("column ", pg::quoted(name), " is both the target and a feature")});
        }
        if (std::ranges::find(columns, name, &pg::Column::name) != columns.end()) {
            throw Error(sqlstate::invalid_parameter_value,
                        {concat("features names column ", pg::quoted(name), " twice")});
        }
        if (FeatureType::of(column.type) == nullptr) {
            throw Error(
                sqlstate::datatype_mismatch,
                {.message = concat("column ", pg::quoted(name), " of ", pg::name_of(relation),
                                   " has type ", pg::call(format_type_be, column.type)),
                 .hint = kFeatureTypesHint});
        }
        columns.push_back(std::move(column));
    }
    return columns;
}

}  // namespace

TrainingTable::TrainingTable(Oid relation, const std::string& target,
                             const std::optional<std::vector<std::string>>& features)
    : source_(relation),
      target_(pg::named_column(source_.relation(), target)),
      features_{features ? named_features(source_.relation(), target_, *features)
                         : default_features(source_.relation(), target_),
                {},
                features.has_value()} {
    if (features_.columns.empty()) {
        throw no_usable_feature(features ? "features is empty."
                                         : "The target and the key are not features.");
    }
    for (const pg::Column& column : features_.columns) {
        features_.words.push_back(
            FeatureType::of(column.type)
                ->usual_words(attribute(source_.relation(), column).atttypmod));
    }
    select_labelled(source_, target_, features_.columns);
}

Error TrainingTable::no_usable_feature(std::string detail) const {
    return {sqlstate::undefined_column,
            {concat(pg::name_of(source_.relation()), " has no usable feature"), std::move(detail),
             kFeatureTypesHint}};
}

Survey TrainingTable::send(client::IterativeJob& job, client::Activity& activity) {
    activity.begin("reading", source_.estimated_rows());
    KeyEncoder encoder(source_.relation(), target_, features_, job);
    source_.feed(encoder, &activity);
    return survey(encoder);
}

Survey TrainingTable::survey(const KeyEncoder& encoder) const {
    // A subset of categories with fewer rows each than this could learn the rows by heart.
    constexpr std::size_t kMinCategoryRows = 5;
    const std::span<const KeyEncoder::Reading> readings = encoder.readings();
    Classes classes = encoder.classes();
    const std::uint64_t rows = std::reduce(classes.rows.begin(), classes.rows.end());
    if (rows == 0) {
        throw Error(sqlstate::data_exception,
                    {concat(pg::name_of(source_.relation()), " has no rows to fit a tree to"),
                     classes.skipped == 0
                         ? ""
                         : concat("Column ", pg::quoted(target_.name), " is NULL in every row.")});
    }
    if (classes.rows.size() > kFewValues && 2 * classes.rows.size() > rows) {
        throw too_many_classes(source_.relation(), target_,
                               concat("It has ", classes.rows.size(), " in ", rows, " rows."));
    }

    Survey survey;
    survey.problem.class_rows = classes.rows;
    const auto composed = [](std::span<const Word> codes, std::span<const Word> places,
                             std::vector<Word>& out) {
        for (const Word code : codes) out.push_back(places[code]);
    };
    survey.recodings.push_back({encoder.row_words(), {}, {}, classes.places});
    for (const KeyEncoder::Codes& worker : encoder.workers())
        composed(worker.classes, classes.places,
                 survey.recodings.emplace_back(Recoding{encoder.row_words(), {}, {}, {}}).labels);
    survey.model.target = target_.name;
    survey.model.classes = classes.texts;
    survey.classes = std::move(classes);
    for (std::size_t i = 0; i < readings.size(); ++i) {
        const KeyEncoder::Reading& reading = readings[i];
        Feature feature{reading.type->kind, reading.words, survey.problem.row_words(), 0,
                        reading.nulls + reading.nans > 0};
        Categories::Sorted sorted;
        std::vector<Word> numbers;
        if (const Categories* found = reading.categories.get()) {
            const bool sparse = found->size() > kFewValues &&
                                found->size() * kMinCategoryRows > rows - reading.nulls;
            if (!features_.named && (sparse || found->overflowed())) {
                survey.left_out.push_back(features_.columns[i]);
                continue;
            }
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
                if (!codes.empty()) composed(codes[i], std::span(numbers).subspan(1), own);
            }
            for (std::uint32_t word = 0; word < reading.words; ++word) {
                recoding.sent_planes.push_back(reading.first + word);
                recoding.numbers.push_back(own);
            }
        }
        survey.problem.features.push_back(feature);
        survey.categories.push_back(std::move(sorted.texts));
        survey.model.features.push_back(
            {features_.columns[i].name, reading.type, reading.nulls, reading.nans});
    }
    if (survey.problem.features.empty()) {
        throw no_usable_feature(
            concat("There are too many different values in ", pg::listed(survey.left_out), "."));
    }
    return survey;
}

void TrainingTable::report(const Survey& survey) const {
    report_skipped(target_, survey.classes);
    if (survey.left_out.empty()) return;
    pg::notice(
        concat("left out ", pg::listed(survey.left_out), ", for having too many different values"),
        "A tree could learn the rows by heart from such a column. To use one, name it in "
        "features.");
}

}  // namespace quarry::trees
