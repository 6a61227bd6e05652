// The first reading of the sources, which finds the bins of numbers and the columns of text.
#include "extension/cognitive/sources.h"

namespace quarry::cognitive {
namespace {

// Tells a column of phrases from one of labels, in a way that no order of rows changes.
class Phrases {
public:
    void add(std::string_view value) {
        ++values_;
        for (std::size_t at = 0; at < value.size(); ++at) {
            words_ += is_letter(value[at]) && (at == 0 || is_blank(value[at - 1])) ? 1 : 0;
        }
        keep(hash_of(value));
    }

    void save(protocol::Writer& out) const {
        out.put(values_).put(words_).put_array<std::uint64_t>(least_);
    }
    void combine(protocol::Message& saved) {
        values_ += saved.get<std::uint64_t>();
        words_ += saved.get<std::uint64_t>();
        for (const std::uint64_t hash : saved.get_array<std::uint64_t>()) keep(hash);
    }

    // Labels such as "Bank transfer (automatic)" have some words too, but few of them differ.
    bool are_text() const {
        const double distinct = least_.size() < kKept
                                    ? static_cast<double>(least_.size())
                                    : kKept * 0x1p64 / static_cast<double>(least_.back());
        const bool varied = distinct >= std::min(static_cast<double>(values_) / 2, 100.0);
        return values_ > 0 && words_ >= (varied ? 3 : 6) * values_;
    }

private:
    static constexpr std::size_t kKept = 128;

    void keep(std::uint64_t hash) {
        if (least_.size() == kKept && hash >= least_.back()) return;
        const auto place = std::ranges::lower_bound(least_, hash);
        if (place != least_.end() && *place == hash) return;
        least_.insert(place, hash);
        if (least_.size() > kKept) least_.pop_back();
    }

    static bool is_letter(char c) {
        return IS_HIGHBIT_SET(c) || ((c | ' ') >= 'a' && (c | ' ') <= 'z');
    }
    static bool is_blank(char c) { return static_cast<unsigned char>(c) <= ' '; }

    std::uint64_t values_ = 0;
    std::uint64_t words_ = 0;
    std::vector<std::uint64_t> least_;  // hashes, in order
};

struct Surveyed {
    ValueReader reader;
    Quantiles quantiles;
    Phrases phrases = {};

    void add(pg::Value whole) {
        reader.for_each(whole, [&](pg::Value value) {
            if (!value) return;
            if (reader.kind() == Kind::text) return phrases.add(reader.text(*value));
            const double position = reader.position(*value);
            if (std::isfinite(position)) quantiles.add(position);
        });
    }

    void settle(ModelColumn& column, std::uint32_t bins) const {
        if (column.kind == Kind::text) {
            if (phrases.are_text()) column.kind = Kind::words;
        } else if (column.kind >= Kind::date || quantiles.distinct_at_least() > bins) {
            column.set_edges(quantiles.edges(bins));
        }
    }
};

// Only the first pass has workers. Few columns need another.
struct Survey final : source::Encoder {
    std::size_t cells = 0;
    std::vector<Surveyed> columns;
    bool first_pass = true;

    void add(const source::Row& row) override {
        for (std::size_t i = 0; i < columns.size(); ++i) columns[i].add(row.values[i]);
    }

    const char* worker_name() const override {
        const auto safe = [](const Surveyed& column) { return column.reader.is_parallel_safe(); };
        return first_pass && std::ranges::all_of(columns, safe) ? "survey" : nullptr;
    }
    void share(protocol::Writer& out) const override {
        out.put(cells).put(columns.size());
        for (const Surveyed& column : columns) out.put(column.reader.arguments());
    }
    void combine(std::size_t /*worker*/, protocol::Message& report) override {
        for (Surveyed& column : columns) {
            column.phrases.combine(report);
            const auto dropped_bits = report.get<unsigned>();
            column.quantiles.merge(report.get_array<Quantiles::Cell>(), dropped_bits);
        }
    }
};

}  // namespace

QUARRY_WORKER(survey) {
    Survey survey;
    survey.cells = worker.arguments().get<std::size_t>();
    for (auto left = worker.arguments().get<std::size_t>(); left > 0; --left) {
        const auto [type, whole] = worker.arguments().get<ValueReader::Arguments>();
        survey.columns.push_back({ValueReader(type, whole), Quantiles(survey.cells)});
    }
    source::feed(worker, survey);
    worker.report([&](protocol::Writer& out) {
        for (const Surveyed& column : survey.columns) {
            column.phrases.save(out);
            out.put(column.quantiles.dropped_bits()).put_array(column.quantiles.cells());
        }
    });
}

void Sources::survey(client::Activity& activity) {
    // A cell takes up to 72 bytes. The number is no function of a setting, since bins must not be.
    constexpr std::size_t kAllCells = 512 * kKiB;
    constexpr int kMaxPasses = 3;
    activity.begin("surveying", estimated_rows());
    for (SourceTable& table : tables_) {
        Survey survey;
        survey.cells =
            std::max<std::size_t>(std::min(kAllCells / (table.fields.size() + 1), 16 * kKiB),
                                  std::size_t{4} * bins_ + 256);
        std::vector<std::size_t> open;  // the field of each of the survey's columns
        for (std::size_t i = 0; i < table.fields.size(); ++i) {
            if (settled_[table.fields[i].column]) continue;
            open.push_back(i);
            survey.columns.push_back({table.fields[i].reader, Quantiles(survey.cells)});
        }
        for (int pass = 1; !open.empty(); ++pass, survey.first_pass = false) {
            std::vector<AttrNumber> attributes(open.size());
            for (std::size_t i = 0; i < open.size(); ++i) attributes[i] = table.attributes[open[i]];
            source::Source some(RelationGetRelid(table.source.relation()));
            some.select(std::move(attributes));
            some.feed(survey, &activity);
            const std::vector<std::size_t> fields = std::exchange(open, {});
            for (auto field = fields.begin();
                 Surveyed & column : std::exchange(survey.columns, {})) {
                if (pass < kMaxPasses && column.quantiles.end_pass(bins_)) {
                    open.push_back(*field);
                    survey.columns.push_back(std::move(column));
                } else {
                    column.settle(columns_[table.fields[*field].column], bins_);
                }
                ++field;
            }
        }
    }
}

}  // namespace quarry::cognitive
