// quarry.import_model: the text formats of GloVe, word2vec and fastText.
#include <charconv>

#include "extension/cognitive/partitions.h"
#include "extension/cognitive/sql.h"
#include "extension/cognitive/writer.h"
#include "extension/pg/settings.h"
#include "extension/source/source.h"
#include "kernels/core/tile.h"

namespace quarry::cognitive {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// Other blanks, such as the no-break space, are words in some of these files.
bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

template <typename Number>
std::optional<Number> parse(std::string_view field) {
    if (field.size() > 1 && field[0] == '+' && field[1] != '-') field.remove_prefix(1);
    Number number{};
    const auto [end, error] = std::from_chars(field.begin(), field.end(), number);
    return error == std::errc() && end == field.end() ? std::optional(number) : std::nullopt;
}

// A number that is too small for a float is 0.
std::optional<float> parse_real(std::string_view field) {
    if (const std::optional<float> real = parse<float>(field)) {
        return std::isfinite(*real) ? real : std::nullopt;
    }
    const std::optional<double> wide = parse<double>(field);
    return wide && std::abs(*wide) < 1 ? std::optional(static_cast<float>(*wide)) : std::nullopt;
}

// The lines of a table, in the order of its heap.
class Lines {
public:
    explicit Lines(Oid oid) : table_(oid) {
        const std::vector<pg::Column> columns = pg::columns_of(table_.relation());
        if (columns.size() != 1 || !ValueReader(columns.front().type, true).is_string()) {
            throw Error(
                sqlstate::datatype_mismatch,
                {concat(name(), " must have just one column, of text"),
                 columns.empty() ? "" : concat("Its columns are ", pg::listed(columns), "."),
                 "Each row is one line of the file."});
        }
        column_ = columns.front();
        table_.select({column_.number});
    }

    std::string name() const { return pg::name_of(table_.relation()); }
    SourceColumns source() const { return {RelationGetRelid(table_.relation()), {column_.number}}; }
    std::uint64_t number() const { return number_; }  // of the current line, from 1

    // After a reading.
    void report_gaps(std::uint64_t words) const {
        if (declared_words_ > words + blank_words_) {
            throw Error(sqlstate::data_exception,
                        {concat(name(), " has ", counted(words + blank_words_, "word"),
                                ", but its header declares ", declared_words_),
                         "The file may have been cut short.",
                         "To load a part of a file, drop its header line."});
        }
        if (blank_words_ == 0) return;
        pg::notice(concat("skipped ", counted(blank_words_, "line"),
                          " whose word is only a space, starting with line ", first_blank_word_));
    }

    // Calls visit(word) for each line but the blank ones and the header.
    template <typename Visit>
    void read(const Visit& visit) {
        number_ = 0;
        dimensions_ = blank_words_ = 0;
        ValueReader reader(column_.type, true);
        const pg::Settings settings;
        pg::Settings::set("synchronize_seqscans", "off");
        pg::Settings::set("max_parallel_workers_per_gather", "0");
        table_.read([&](const source::Row& row) {
            ++number_;
            const pg::Value line = row.values[0];
            if (!line) return;
            split(reader.text(*line));
            if (fields_.empty() || take_header()) return;
            if (!has_blank_word()) return visit(shortened(word()));
            if (blank_words_++ == 0) first_blank_word_ = number_;
        });
    }

    // Of the current line.
    Vector vector() {
        vector_.clear();
        for (const std::string_view field : std::span(fields_).last(dimensions_)) {
            const std::optional<float> value = parse_real(field);
            if (!value)
                refuse(concat("has ", pg::excerpt(field), ", which is no finite real number"));
            vector_.push_back(*value);
        }
        return vector_;
    }

private:
    [[noreturn]] void refuse(const std::string& problem) const {
        throw Error(
            sqlstate::invalid_text_representation,
            {concat("line ", number_, " of ", name(), " ", problem),
             concat("The line is \"", pg::clipped(line_), "\"."),
             "Each line is a word and then its numbers, with spaces or tabs between them."});
    }

    // After the first line, a byte order mark may be a word.
    void split(std::string_view line) {
        if (dimensions_ == 0 && line.starts_with(kByteOrderMark))
            line.remove_prefix(kByteOrderMark.size());
        line_ = line;
        fields_.clear();
        for (const char* at = line.begin();
             (at = std::find_if_not(at, line.end(), is_blank)) != line.end();) {
            const char* end = std::find_if(at, line.end(), is_blank);
            fields_.emplace_back(at, end);
            at = end;
            if (fields_.size() > 2 * std::size_t{kMaxDimensions}) {
                refuse(concat("has more than ", kMaxDimensions, " numbers"));
            }
        }
    }

    // The first line gives the dimensions: by its length, or as the second of just two integers.
    bool take_header() {
        if (dimensions_ > 0) return false;
        const std::optional<std::uint64_t> declared =
            fields_.size() == 2 && parse<std::uint64_t>(fields_[0])
                ? parse<std::uint64_t>(fields_[1])
                : std::nullopt;
        declared_words_ = declared ? parse<std::uint64_t>(fields_[0]).value_or(0) : 0;
        dimensions_ = declared.value_or(fields_.size() - 1);
        if (dimensions_ == 0 || dimensions_ > kMaxDimensions) {
            refuse(concat("gives ", dimensions_, " dimensions, but there must be 1 to ",
                          kMaxDimensions));
        }
        if (!declared) vector();
        first_ = declared ? "the header says" : concat("line ", number_, " has");
        return declared.has_value();
    }

    // The word, and then the blank that ends it, come before just as many numbers as there must be.
    bool has_blank_word() const {
        return fields_.size() == dimensions_ && fields_.front().begin() - line_.begin() >= 2 &&
               std::ranges::all_of(fields_,
                                   [](auto field) { return parse_real(field).has_value(); });
    }

    // Some of GloVe's words have spaces, as in ". . .". What follows those is no number.
    std::string_view word() const {
        const std::size_t numbers = fields_.size() - 1;
        const auto word =
            std::span(fields_).first(numbers < dimensions_ ? 1 : fields_.size() - dimensions_);
        if (numbers < dimensions_ ||
            std::ranges::any_of(word.subspan(1), [](std::string_view field) {
                return parse<double>(field).has_value();
            })) {
            refuse(concat("has ", counted(numbers, "number"), ", but ", first_, " ", dimensions_));
        }
        return {word.front().begin(), word.back().end()};
    }

    source::Source table_;
    pg::Column column_{};
    std::uint64_t number_ = 0;
    std::size_t dimensions_ = 0;
    std::uint64_t declared_words_ = 0;
    std::uint64_t blank_words_ = 0;
    std::uint64_t first_blank_word_ = 0;  // its line
    std::string first_;                   // where the dimensions came from, for errors
    std::string_view line_;
    std::vector<std::string_view> fields_;
    std::vector<float> vector_;
};

struct TokenTotals {
    std::uint64_t words = 0;
    std::vector<bool> repeats;  // by line
};

TokenTotals count_tokens(Lines& lines, client::Activity& activity) {
    Partitions all;
    std::uint64_t bytes = 0;
    lines.read([&](std::string_view word) {
        all.add(0, {field_of(lines.number()), word});
        bytes += 12 + word.size();
        if (lines.number() % 1024 == 0) activity.reach(lines.number());
    });
    Partitions shares = Partitions::for_hashing(bytes);
    std::exchange(all, Partitions()).for_each(0, [&](std::string_view record) {
        shares.add(shares.share_of(hash_of(record.substr(sizeof(std::uint64_t)))), {record});
    });

    TokenTotals totals{0, std::vector<bool>(lines.number() + 1)};
    std::uint64_t repeats = 0;
    std::pair<std::uint64_t, std::string> first{UINT64_MAX, ""};
    for (std::size_t share = 0; share < shares.size(); ++share) {
        Dictionary seen;
        shares.for_each(share, [&](std::string_view record) {
            const auto line = take<std::uint64_t>(record);
            if (const std::uint32_t next = seen.size(); seen.add(record) == next) return;
            totals.repeats[line] = true;
            ++repeats;
            if (line < first.first) first = {line, std::string(record)};
        });
        totals.words += seen.size();
    }
    if (totals.words == 0)
        throw Error(sqlstate::data_exception, {concat(lines.name(), " has no words")});
    lines.report_gaps(totals.words + repeats);
    if (repeats > 0) {
        pg::notice(concat("kept the first of each repeated word, and skipped ", repeats,
                          repeats == 1 ? " line: " : " lines, starting with ",
                          pg::excerpt(first.second), " on line ", first.first));
    }
    return totals;
}

}  // namespace

// quarry.import_model(model, lines, replace)
QUARRY_FUNCTION(import_model) {
    const Datum name = call.next_required("model");
    Lines lines(DatumGetObjectId(call.next_required("lines")));
    Destination destination(name, DatumGetBool(call.next_required("replace")));
    destination.add_source(lines.source());

    client::Activity activity("import_model", "reading");
    const TokenTotals totals = count_tokens(lines, activity);
    ModelWriter writer(destination, totals.words, activity);
    writer.begin({.name = "word", .kind = Kind::imported, .tokens = totals.words});
    std::uint64_t written = 0;
    lines.read([&](std::string_view word) {
        const Vector vector = lines.vector();
        if (lines.number() < totals.repeats.size() && totals.repeats[lines.number()]) return;
        writer.add({std::string(word), 1, {vector.begin(), vector.end()}});
        ++written;
    });
    if (written != totals.words) {
        throw Error(sqlstate::object_not_in_prerequisite_state,
                    {concat(lines.name(), " had ", totals.words, " words, and then ", written),
                     "The lines are read twice, the second time after the model has been emptied.",
                     "Copy them into a table first."});
    }
    return ObjectIdGetDatum(writer.finish());
}

}  // namespace quarry::cognitive
