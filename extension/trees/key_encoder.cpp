#include "extension/trees/key_encoder.h"

#include "kernels/trees/moments.h"

namespace quarry::trees {
namespace {

// A value that is too wide for its key starts the reading again. So many more rows are read first,
// since other columns may need wider keys too.
constexpr std::uint32_t kRowsToReadOn = 50000;

RowFormat& get_format(protocol::Message& arguments, Relation relation, RowFormat& format) {
    for (const AttrNumber number : arguments.get_array<AttrNumber>())
        format.features.columns.push_back(pg::column_at(relation, number));
    format.words = arguments.get_vector<std::uint32_t>();
    format.features.named = arguments.get<bool>();
    format.linear = arguments.get<bool>();
    format.may_regress = arguments.get<bool>();
    return format;
}

protocol::Writer& put_changes(protocol::Writer& out, const RowFormat& format) {
    return out.put_array<std::uint32_t>(format.words).put(format.must_regress);
}

}  // namespace

// A worker's report starts with the keys' widths and the task. If either has changed, it ends
// there.
QUARRY_WORKER(tree_fit) {
    RowFormat format;
    client::IterativeJob job(worker);
    KeyEncoder encoder(worker, format, job);
    try {
        source::feed(worker, encoder);
    } catch (const FormatChanged&) {
        worker.report([&](protocol::Writer& out) { put_changes(out, format); });
    }
}

KeyEncoder::KeyEncoder(Relation relation, const Target& target, RowFormat& format,
                       client::IterativeJob& job, Holdout* holdout)
    : LabelledEncoder(relation, target), holdout_(holdout), format_(format), job_(job) {}

KeyEncoder::KeyEncoder(client::Worker& worker, RowFormat& format, client::IterativeJob& job)
    : LabelledEncoder(worker),
      worker_(&worker),
      format_(get_format(worker.arguments(), relation(), format)),
      job_(job) {}

void KeyEncoder::share(protocol::Writer& out) const {
    LabelledEncoder::share(out);
    out.put_array<AttrNumber>(source::numbers_of(format_.features.columns))
        .put_array<std::uint32_t>(format_.words)
        .put(format_.features.named)
        .put(format_.linear)
        .put(format_.may_regress);
}

std::vector<KeyEncoder::Reading> KeyEncoder::begin_reading() const {
    const std::vector<std::uint32_t>& words = format_.words;
    std::vector<Reading> readings(words.size());
    std::uint32_t first = 0;
    for (std::size_t i = 0; i < words.size(); first += words[i++]) {
        readings[i] = {first, words[i]};
        if (format_.linear && profiles_[i].type().is_number())
            readings[i].regressor = std::make_unique<Regressor>();
    }
    if (first <= kMaxRowWords) return readings;
    const pg::Column& widest = profiles_[std::ranges::max_element(words) - words.begin()].column();
    throw Error(sqlstate::program_limit_exceeded,
                {.message = concat("the numbers in column ", pg::quoted(widest.name), " of ",
                                   pg::name_of(relation()), " have too many digits"),
                 .hint = "Round them in a view."});
}

// The engine adds a word to each row for each regressor.
client::TileWriter KeyEncoder::open_writer() {
    return job_.writer(
        {kMaxCopyBytes, sent_tile_rows(class_at() + (format_.linear ? kMaxRegressors : 0))});
}

// Numbers are classes while they are whole, and few.
void KeyEncoder::see_target(double value) {
    if (std::isnan(value) || std::ranges::find(seen_targets_, value) != seen_targets_.end()) return;
    seen_targets_.push_back(value);
    if (value == std::floor(value) && seen_targets_.size() <= source::kFewValues) return;
    format_.must_regress = true;
    throw FormatChanged();
}

void KeyEncoder::add(const source::Row& row) {
    if (const pg::Value target = row.values[0]; target && format_.may_regress)
        see_target(target_number(*target));
    if (holdout_ == nullptr || !holdout_->takes(row)) LabelledEncoder::add(row);
}

// Returns false if the key was too short.
bool KeyEncoder::write(std::size_t feature, pg::Value value, const Label& label, Word* key) {
    source::ColumnProfile& profile = profiles_[feature];
    if (profile.categories() != nullptr) {
        *key = profile.add_category(value);
        return true;
    }
    const Reading& reading = readings_[feature];
    const pg::Value plain = profile.add_ordered(value);
    if (!plain) {
        std::fill_n(key, reading.words, kMissing);
        return true;
    }
    const std::uint32_t needed = encode(profile.type(), *plain, {key, reading.words});
    if (needed != reading.words) {
        format_.words[feature] = std::max(format_.words[feature], needed);
        return false;
    }
    if (!reading.regressor) return true;
    const double number = number_of(kind_of(profile.type()), {key, reading.words});
    if (std::abs(number) <= kMaxNumber) {
        reading.regressor->own.add(number);
        reading.regressor->targets.add(label.value);
        reading.regressor->products.add(number * label.value);
    }
    return true;
}

void KeyEncoder::add_row(std::span<const pg::Value> values, const Label& label) {
    const std::size_t bytes = (class_at() + 1) * sizeof(Word);
    auto* row = reinterpret_cast<Word*>(tiles_.reserve(bytes));
    bool fits = read_on_ == 0;
    for (std::size_t i = 0; i < readings_.size(); ++i)
        fits &= write(i, values[i], label, row + readings_[i].first);
    if (target().regression) {
        targets_.add(label.value);
        encode_double(label.value, {row + target_at(), kNumberWords});
    }
    if (target().weight) {
        weights_.add(label.weight);
        encode_double(label.weight, {row + weight_at(), kNumberWords});
    }
    row[class_at()] = label.code;
    if (fits) return tiles_.commit(bytes);
    if (++read_on_ == kRowsToReadOn) throw FormatChanged();
}

void KeyEncoder::finish() {
    if (read_on_ > 0) throw FormatChanged();
    tiles_.flush();
    if (worker_ == nullptr) return;
    job_.detach();
    worker_->report([&](protocol::Writer& out) {
        put_changes(out, format_).put_array<double>(seen_targets_).put(targets_).put(weights_);
        save_classes(out);
        for (std::size_t i = 0; i < readings_.size(); ++i) {
            profiles_[i].save(out);
            if (readings_[i].regressor) out.put(*readings_[i].regressor);
        }
    });
}

void KeyEncoder::combine(std::size_t worker, protocol::Message& report) {
    std::ranges::transform(report.get_array<std::uint32_t>(), format_.words, format_.words.begin(),
                           std::ranges::max);
    format_.must_regress |= report.get<bool>();
    if (report.exhausted()) throw FormatChanged();
    for (const double value : report.get_array<double>()) see_target(value);
    targets_.add(report.get<source::NumberSummary>());
    weights_.add(report.get<source::NumberSummary>());
    workers_.resize(std::max(workers_.size(), worker));
    Codes& codes = workers_[worker - 1] = {combine_classes(report), {}};
    for (std::size_t i = 0; i < readings_.size(); ++i) {
        codes.categories.push_back(profiles_[i].combine(report));
        if (Regressor* regressor = readings_[i].regressor.get()) {
            const auto theirs = report.get<Regressor>();
            regressor->own.add(theirs.own);
            regressor->targets.add(theirs.targets);
            regressor->products.add(theirs.products);
        }
    }
}

}  // namespace quarry::trees
