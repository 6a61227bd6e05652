#include "extension/trees/table.h"

#include <numeric>

#include "extension/pg/select.h"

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

Labelled::Labelled(Oid relation, const std::string& target)
    : relation_(pg::open_table(relation)), target_(pg::named_column(relation_.get(), target)) {}

Error Labelled::too_many_classes(std::string detail) const {
    return {
        sqlstate::invalid_parameter_value,
        {concat("column ", pg::quoted(target_.name), " of ", pg::name_of(relation()),
                " has too many different values to be a target"),
         std::move(detail),
         "A tree predicts classes. Group the values in a view, for instance with width_bucket."}};
}

Labelled::Classes Labelled::read(std::span<const pg::Column> features, client::Activity& activity,
                                 const Receive& receive) const {
    std::vector<AttrNumber> numbers{target_.number};
    for (const pg::Column& column : features) numbers.push_back(column.number);
    pg::require_select(relation(), numbers);
    activity.begin("reading", pg::estimated_rows(relation_.get()));

    Distinct classes(target_.type, {kMaxClasses, maintenance_work_mem * kKiB});
    std::uint64_t skipped = 0;
    pg::run_select({relation(), numbers}, [&](std::span<const pg::Value> values) {
        activity.step();
        const pg::Value target = values[0];
        if (!target) {
            ++skipped;
        } else if (const std::optional<Word> code = classes.add(*target)) {
            receive(values.subspan(1), *code);
        } else {
            throw too_many_classes(
                classes.size() == kMaxClasses
                    ? concat("The limit is ", kMaxClasses, ".")
                    : concat("The first ", classes.size(), " fill maintenance_work_mem."));
        }
    });
    return {classes.by_type(attribute(relation(), target_).attcollation), skipped};
}

void Labelled::report_skipped(const Classes& classes) const {
    if (classes.skipped == 0) return;
    pg::notice(concat("skipped ", counted(classes.skipped, "row"), " where ",
                      pg::quoted(target_.name), " is NULL"));
}

struct TrainingTable::Reading {
    const FeatureType* type;
    std::uint32_t first;
    std::uint32_t words;
    std::unique_ptr<Distinct> categories = nullptr;
    std::uint64_t nulls = 0;
    std::uint64_t nans = 0;
};

TrainingTable::TrainingTable(Oid relation, const std::string& target,
                             const std::optional<std::vector<std::string>>& features)
    : rows_(relation, target),
      named_(features.has_value()),
      columns_(features ? named_features(rows_.relation(), rows_.target(), *features)
                        : default_features(rows_.relation(), rows_.target())) {
    if (columns_.empty()) {
        throw no_usable_feature(named_ ? "features is empty."
                                       : "The target and the key are not features.");
    }
    for (const pg::Column& column : columns_) {
        words_.push_back(FeatureType::of(column.type)
                             ->usual_words(attribute(rows_.relation(), column).atttypmod));
    }
}

Error TrainingTable::no_usable_feature(std::string detail) const {
    return {sqlstate::undefined_column,
            {concat(pg::name_of(rows_.relation()), " has no usable feature"), std::move(detail),
             kFeatureTypesHint}};
}

// Columns of categories have equal shares of the memory, so no order of reading favours one.
std::vector<TrainingTable::Reading> TrainingTable::begin_reading() const {
    std::vector<Reading> readings;
    std::uint32_t first = 0;
    for (std::size_t i = 0; i < columns_.size(); first += words_[i++]) {
        readings.push_back({FeatureType::of(columns_[i].type), first, words_[i]});
    }
    if (first > kMaxRowWords) {
        const pg::Column& widest = columns_[std::ranges::max_element(words_) - words_.begin()];
        throw Error(sqlstate::program_limit_exceeded,
                    {.message = concat("the numbers in column ", pg::quoted(widest.name), " of ",
                                       pg::name_of(rows_.relation()), " have too many digits"),
                     .hint = "Round them in a view."});
    }
    const auto sharing = std::max<std::size_t>(
        1,
        std::ranges::count_if(readings, [](const Reading& one) { return !one.type->ordered(); }));
    for (std::size_t i = 0; i < readings.size(); ++i) {
        if (readings[i].type->ordered()) continue;
        readings[i].categories = std::make_unique<Distinct>(
            columns_[i].type,
            Distinct::Limits{kMaxCategories,
                             std::max(maintenance_work_mem * kKiB / sharing, 16 * kKiB)});
    }
    return readings;
}

// Returns false if the key was too short.
bool TrainingTable::write(Reading& reading, std::size_t feature, pg::Value value, Word* key) {
    reading.nulls += value ? 0 : 1;
    if (reading.categories) {
        const std::optional<Word> code = value ? reading.categories->add(*value) : std::nullopt;
        *key = code ? *code + 1 : 0;
        if (code || !value || !named_) return true;
        const std::size_t found = reading.categories->size();
        throw Error(sqlstate::program_limit_exceeded,
                    {concat("column ", pg::quoted(columns_[feature].name), " of ",
                            pg::name_of(rows_.relation()),
                            " has too many different values to be a feature"),
                     found == kMaxCategories
                         ? concat("The limit is ", found, ".")
                         : concat("The first ", found, " fill its share of maintenance_work_mem."),
                     "Leave it out of features, or group its values in a view."});
    }
    if (!value || reading.type->is_nan(*value)) {
        reading.nans += value ? 1 : 0;
        std::fill_n(key, reading.words, kMissing);
        return true;
    }
    const std::uint32_t needed = reading.type->encode(*value, {key, reading.words});
    if (needed == reading.words) return true;
    words_[feature] = std::max(words_[feature], needed);
    return false;
}

// After a key that was too short it reads on for a while, since other columns may have one too.
Survey TrainingTable::send(client::IterativeJob& job, client::Activity& activity) {
    constexpr std::uint32_t kRowsToReadOn = 50000;
    std::vector<Reading> readings = begin_reading();
    const std::size_t words = readings.back().first + readings.back().words;
    const std::uint32_t most = sent_tile_rows(words);
    Word* tile = nullptr;
    std::uint32_t rows = 0;
    std::uint32_t read_on = 0;
    const auto flush = [&] {
        if (rows > 0) job.keep(rows * (words + 1) * sizeof(Word), rows);
        rows = 0;
    };
    Labelled::Classes classes =
        rows_.read(columns_, activity, [&](std::span<const pg::Value> values, Word code) {
            if (rows == 0) tile = reinterpret_cast<Word*>(job.tile_buffer().data());
            Word* row = tile + rows * (words + 1);
            bool fits = read_on == 0;
            for (std::size_t i = 0; i < readings.size(); ++i) {
                fits &= write(readings[i], i, values[i], row + readings[i].first);
            }
            row[words] = code;
            if (fits && ++rows == most) flush();
            if (!fits && ++read_on == kRowsToReadOn) throw KeysWidened();
        });
    if (read_on > 0) throw KeysWidened();
    flush();
    return survey(readings, std::move(classes));
}

Survey TrainingTable::survey(std::span<const Reading> readings, Labelled::Classes classes) const {
    // A subset of categories with fewer rows each than this could learn the rows by heart.
    constexpr std::size_t kMinCategoryRows = 5;
    const std::uint64_t rows = std::reduce(classes.rows.begin(), classes.rows.end());
    if (rows == 0) {
        throw Error(sqlstate::data_exception,
                    {concat(pg::name_of(rows_.relation()), " has no rows to fit a tree to"),
                     classes.skipped == 0 ? ""
                                          : concat("Column ", pg::quoted(rows_.target().name),
                                                   " is NULL in every row.")});
    }
    if (classes.rows.size() > kFewValues && 2 * classes.rows.size() > rows) {
        throw rows_.too_many_classes(
            concat("It has ", classes.rows.size(), " in ", rows, " rows."));
    }

    Survey survey;
    survey.problem.class_rows = classes.rows;
    survey.recoding = {readings.back().first + readings.back().words, {}, {}, classes.places};
    survey.model.target = rows_.target().name;
    survey.model.classes = classes.texts;
    survey.classes = std::move(classes);
    for (std::size_t i = 0; i < readings.size(); ++i) {
        const Reading& reading = readings[i];
        Feature feature{reading.type->kind, reading.words, survey.problem.row_words(), 0,
                        reading.nulls + reading.nans > 0};
        Distinct::Sorted sorted;
        std::vector<Word> numbers;
        if (const Distinct* found = reading.categories.get()) {
            const bool sparse = found->size() > kFewValues &&
                                found->size() * kMinCategoryRows > rows - reading.nulls;
            if (!named_ && (sparse || found->overflowed())) {
                survey.left_out.push_back(columns_[i]);
                continue;
            }
            sorted = found->by_text();
            numbers.push_back(0);
            for (const Word place : sorted.places) numbers.push_back(place + 1);
            feature.categories = static_cast<std::uint32_t>(sorted.texts.size() + 1);
        }
        for (std::uint32_t word = 0; word < reading.words; ++word) {
            survey.recoding.sent_planes.push_back(reading.first + word);
            survey.recoding.numbers.push_back(numbers);
        }
        survey.problem.features.push_back(feature);
        survey.categories.push_back(std::move(sorted.texts));
        survey.model.features.push_back(
            {columns_[i].name, reading.type, reading.nulls, reading.nans});
    }
    if (survey.problem.features.empty()) {
        throw no_usable_feature(
            concat("There are too many different values in ", pg::listed(survey.left_out), "."));
    }
    return survey;
}

void TrainingTable::report(const Survey& survey) const {
    rows_.report_skipped(survey.classes);
    if (survey.left_out.empty()) return;
    pg::notice(
        concat("left out ", pg::listed(survey.left_out), ", for having too many different values"),
        "A tree could learn the rows by heart from such a column. To use one, name it in "
        "features.");
}

}  // namespace quarry::trees
