#include "extension/trees/key_encoder.h"

#include "kernels/trees/tile.h"

namespace quarry::trees {
namespace {

// After a key that was too short it reads on for a while, since other columns may have one too.
constexpr std::uint32_t kRowsToReadOn = 50000;

FeatureColumns& get_features(protocol::Message& arguments, Relation relation,
                             FeatureColumns& features) {
    for (const AttrNumber number : arguments.get_array<AttrNumber>())
        features.columns.push_back(pg::column_at(relation, number));
    features.words = arguments.get_vector<std::uint32_t>();
    features.named = arguments.get<bool>();
    return features;
}

}  // namespace

// A report starts with the words of each column's keys, and is only that if they were too few.
QUARRY_WORKER(tree_fit) {
    FeatureColumns features;
    client::IterativeJob job(worker);
    KeyEncoder encoder(worker, features, job);
    try {
        source::feed(worker, encoder);
    } catch (const KeysWidened&) {
        worker.report([&](protocol::Writer& out) { out.put_array<std::uint32_t>(features.words); });
    }
}

KeyEncoder::KeyEncoder(Relation relation, const pg::Column& target, FeatureColumns& features,
                       client::IterativeJob& job)
    : LabelledEncoder(relation, target), features_(features), job_(job) {}

KeyEncoder::KeyEncoder(client::Worker& worker, FeatureColumns& features, client::IterativeJob& job)
    : LabelledEncoder(worker),
      worker_(&worker),
      features_(get_features(worker.arguments(), relation(), features)),
      job_(job) {}

void KeyEncoder::share(protocol::Writer& out) const {
    LabelledEncoder::share(out);
    std::vector<AttrNumber> numbers(features_.columns.size());
    std::ranges::transform(features_.columns, numbers.begin(), &pg::Column::number);
    out.put_array<AttrNumber>(numbers)
        .put_array<std::uint32_t>(features_.words)
        .put(features_.named);
}

// Columns of categories have equal shares of the memory, so no order of reading favours one.
std::vector<KeyEncoder::Reading> KeyEncoder::begin_reading() const {
    const auto& [columns, words, named] = features_;
    std::vector<Reading> readings;
    std::uint32_t first = 0;
    for (std::size_t i = 0; i < columns.size(); first += words[i++]) {
        readings.push_back({FeatureType::of(columns[i].type), first, words[i]});
    }
    if (first > kMaxRowWords) {
        const pg::Column& widest = columns[std::ranges::max_element(words) - words.begin()];
        throw Error(sqlstate::program_limit_exceeded,
                    {.message = concat("the numbers in column ", pg::quoted(widest.name), " of ",
                                       pg::name_of(relation()), " have too many digits"),
                     .hint = "Round them in a view."});
    }
    const auto sharing = std::max<std::size_t>(
        1,
        std::ranges::count_if(readings, [](const Reading& one) { return !one.type->ordered(); }));
    for (std::size_t i = 0; i < readings.size(); ++i) {
        if (readings[i].type->ordered()) continue;
        readings[i].categories = std::make_unique<Categories>(
            columns[i].type,
            Categories::Limits{kMaxCategories,
                               std::max(maintenance_work_mem * kKiB / sharing, 16 * kKiB)});
    }
    return readings;
}

client::TileWriter KeyEncoder::open_writer() {
    return job_.writer({kMaxCopyBytes, sent_tile_rows(row_words())});
}

// A column that the user did not name is left out instead.
void KeyEncoder::check_categories(std::size_t feature) const {
    const Categories& found = *readings_[feature].categories;
    if (!features_.named || !found.overflowed()) return;
    throw Error(
        sqlstate::program_limit_exceeded,
        {concat("column ", pg::quoted(features_.columns[feature].name), " of ",
                pg::name_of(relation()), " has too many different values to be a feature"),
         found.size() == kMaxCategories
             ? concat("The limit is ", found.size(), ".")
             : concat("The first ", found.size(), " fill its share of maintenance_work_mem."),
         "Leave it out of features, or group its values in a view."});
}

// Returns false if the key was too short.
bool KeyEncoder::write(std::size_t feature, pg::Value value, Word* key) {
    Reading& reading = readings_[feature];
    reading.nulls += value ? 0 : 1;
    if (reading.categories) {
        const std::optional<Word> code = value ? reading.categories->add(*value) : std::nullopt;
        *key = code ? *code + 1 : 0;
        if (!code) check_categories(feature);
        return true;
    }
    if (!value || reading.type->is_nan(*value)) {
        reading.nans += value ? 1 : 0;
        std::fill_n(key, reading.words, kMissing);
        return true;
    }
    const std::uint32_t needed = reading.type->encode(*value, {key, reading.words});
    if (needed == reading.words) return true;
    features_.words[feature] = std::max(features_.words[feature], needed);
    return false;
}

void KeyEncoder::add_row(std::span<const pg::Value> values, Word code) {
    const std::size_t words = row_words();
    auto* row = reinterpret_cast<Word*>(tiles_.reserve((words + 1) * sizeof(Word)));
    bool fits = read_on_ == 0;
    for (std::size_t i = 0; i < readings_.size(); ++i)
        fits &= write(i, values[i], row + readings_[i].first);
    row[words] = code;
    if (fits) return tiles_.commit((words + 1) * sizeof(Word));
    if (++read_on_ == kRowsToReadOn) throw KeysWidened();
}

void KeyEncoder::finish() {
    if (read_on_ > 0) throw KeysWidened();
    tiles_.flush();
    if (worker_ == nullptr) return;
    job_.detach();
    worker_->report([&](protocol::Writer& out) {
        save_classes(out.put_array<std::uint32_t>(features_.words));
        for (const Reading& reading : readings_) {
            out.put(reading.nulls).put(reading.nans);
            if (reading.categories) reading.categories->save(out);
        }
    });
}

void KeyEncoder::combine(std::size_t worker, protocol::Message& report) {
    std::ranges::transform(report.get_array<std::uint32_t>(), features_.words,
                           features_.words.begin(), std::ranges::max);
    if (report.exhausted()) throw KeysWidened();
    workers_.resize(std::max(workers_.size(), worker));
    Codes& codes = workers_[worker - 1] = {combine_classes(report), {}};
    for (std::size_t i = 0; i < readings_.size(); ++i) {
        Reading& reading = readings_[i];
        reading.nulls += report.get<std::uint64_t>();
        reading.nans += report.get<std::uint64_t>();
        codes.categories.push_back(reading.categories ? reading.categories->combine(report)
                                                      : std::vector<Word>());
        if (reading.categories) check_categories(i);
    }
}

}  // namespace quarry::trees
