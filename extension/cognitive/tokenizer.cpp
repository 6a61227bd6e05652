#include "extension/cognitive/tokenizer.h"

namespace quarry::cognitive {
namespace {

// A row's record is this, its numbers, its codes, and each stray's length and key.
struct RowHead {
    std::uint64_t id;
    std::uint64_t key_hash;
    std::uint64_t numbers;
    std::uint32_t codes;
    std::uint32_t strays;
};

struct TokenField {
    ValueReader reader;
    ModelColumn model;  // of its values
    std::uint32_t column;
    std::uint32_t null_column;
    AttrNumber attribute;
    bool is_key;
};

class Tokenizer : public source::Encoder {
public:
    void add(const source::Row& row) final {
        ++totals.rows;
        for (std::size_t i = 0; i < fields.size(); ++i) {
            TokenField& field = fields[i];
            const std::uint32_t column = row.values[i] ? field.column : field.null_column;
            field.model.for_each_spelling(
                field.reader, row.values[i],
                [&](std::string_view own, std::optional<double> number) {
                    const std::string_view key = key_of(column, own);
                    if (field.is_key) key_hash_ = hash_of(key);
                    if (number) numbers_.push_back(RowValue::number(column, *number));
                    add_token(key, field.is_key);
                    if (codes_.size() + strays_.size() > kMaxRowTokens) refuse(row);
                });
        }
        write(row.id);
    }

    void finish() override { flush(); }

protected:
    Tokenizer(Oid table, std::size_t vocabulary_bytes)
        : table_(table), vocabulary_bytes_(vocabulary_bytes) {}

    // Takes whole records.
    virtual void send(std::string_view records) = 0;

    std::vector<TokenField> fields;
    Vocabulary vocabulary;
    TokenizedRows::Totals totals;

private:
    std::string_view key_of(std::uint32_t column, std::string_view spelling) {
        const std::size_t length = sizeof column + spelling.size();
        if (key_.size() < length) key_.resize(length);
        std::memcpy(key_.data(), &column, sizeof column);
        copy_to(spelling, key_.data() + sizeof column);
        return {key_.data(), length};
    }

    // Most keys of rows occur once, and would only crowd the others out of the vocabulary.
    void add_token(std::string_view key, bool is_key) {
        std::optional<std::uint32_t> code = vocabulary.keys.find(key);
        if (!code && !is_key &&
            vocabulary.keys.bytes() + vocabulary.rows.size() * 2 * sizeof(std::uint64_t) <
                vocabulary_bytes_) {
            code = vocabulary.keys.add(key);
            vocabulary.rows.push_back(0);
        }
        if (!code) {
            strays_.add(key);
            return;
        }
        // A row may refer to itself, by a key that is already among its strays.
        if (vocabulary.rows[*code] == 0 && strays_.find(key)) return;
        if (*code >= last_rows_.size()) last_rows_.resize(vocabulary.rows.size());
        if (std::exchange(last_rows_[*code], totals.rows) == totals.rows) return;
        ++vocabulary.rows[*code];
        codes_.push_back(*code);
    }

    void write(std::uint64_t id) {
        const std::size_t start = records_.size();
        records_.append(sizeof(std::uint32_t), 0);
        records_ += field_of(RowHead{id, key_hash_, numbers_.size(),
                                     static_cast<std::uint32_t>(codes_.size()), strays_.size()});
        records_ += bytes_of(std::span(numbers_));
        records_ += bytes_of(std::span(codes_));
        for (std::uint32_t i = 0; i < strays_.size(); ++i) {
            records_ += field_of(static_cast<std::uint32_t>(strays_[i].size()));
            records_ += strays_[i];
            totals.stray_bytes += strays_[i].size();
        }
        records_.resize(round_up(records_.size(), sizeof(std::uint32_t)));
        const auto length =
            static_cast<std::uint32_t>(records_.size() - start - sizeof(std::uint32_t));
        std::memcpy(&records_[start], &length, sizeof length);

        totals.tokens += codes_.size() + strays_.size();
        totals.strays += strays_.size();
        codes_.clear();
        numbers_.clear();
        if (strays_.size() > 0) strays_.clear();
        if (records_.size() >= 60 * kKiB) flush();
    }

    void flush() {
        if (!records_.empty()) send(records_);
        records_.clear();
    }

    [[noreturn]] void refuse(const source::Row& row) const {
        const pg::OpenRelation table(table_);
        Error error(sqlstate::program_limit_exceeded,
                    {.message = concat("a row of ", pg::name_of(table.get()), " has more than ",
                                       kMaxRowTokens, " distinct tokens"),
                     .hint = "Leave its longest column out with columns, or cut it in a view."});
        if (const auto key = std::ranges::find_if(fields, &TokenField::is_key);
            key != fields.end()) {
            error.set_detail(pg::describe_row(table.get(),
                                              pg::column_at(table.get(), key->attribute),
                                              row.values[key - fields.begin()]));
        }
        throw Error(error);
    }

    Oid table_;
    std::size_t vocabulary_bytes_;
    std::vector<std::uint64_t> last_rows_;  // that had each code, counting from 1
    std::vector<char> key_;
    std::vector<std::uint32_t> codes_;
    std::vector<RowValue> numbers_;
    std::uint64_t key_hash_ = 0;
    Dictionary strays_;
    std::string records_;
};

// A report has records, and the last has none but the totals and the vocabulary.
class WorkerTokenizer final : public Tokenizer {
public:
    WorkerTokenizer(client::Worker& worker, Oid table)
        : Tokenizer(table, worker.arguments().get<std::size_t>()), worker_(worker) {
        protocol::Message& in = worker.arguments();
        for (auto left = in.get<std::size_t>(); left > 0; --left) {
            const auto [type, whole] = in.get<ValueReader::Arguments>();
            fields.push_back({ValueReader(type, whole),
                              ModelColumn::from_json("", pg::varlena_of(in.get_text())),
                              in.get<std::uint32_t>(), in.get<std::uint32_t>(),
                              in.get<AttrNumber>(), in.get<bool>()});
        }
    }

    void finish() override {
        Tokenizer::finish();
        worker_.report([&](protocol::Writer& out) {
            out.put_text("").put(totals).put_array<std::uint64_t>(vocabulary.rows);
            for (std::uint32_t code = 0; code < vocabulary.keys.size(); ++code)
                out.put_text(vocabulary.keys[code]);
        });
    }

private:
    void send(std::string_view records) override {
        worker_.report([&](protocol::Writer& out) { out.put_text(records); });
    }

    client::Worker& worker_;
};

}  // namespace

QUARRY_WORKER(tokenize) {
    WorkerTokenizer tokenizer(worker, worker.arguments().get<Oid>());
    source::feed(worker, tokenizer);
}

// The arrays of a vocabulary double as they grow, and the leader ends up with all of them.
class TokenizedRows::Leader final : public Tokenizer {
public:
    Leader(TokenizedRows& all, Sources& sources, const SourceTable& table)
        : Tokenizer(RelationGetRelid(table.source.relation()), working_bytes() / 4),
          all_(all),
          shares_(all.shares_.emplace_back()),
          table_(RelationGetRelid(table.source.relation())),
          worker_bytes_(working_bytes() / 16 / sources.tables().size()) {
        vocabulary = std::move(all.vocabularies_.front());
        for (std::size_t i = 0; const Field& field : table.fields) {
            fields.push_back({field.reader, sources.columns()[field.column], field.column,
                              field.null_column, table.attributes[i], table.key == i});
            ++i;
        }
    }

    void finish() override {
        Tokenizer::finish();
        all_.vocabularies_.front() = std::move(vocabulary);
        count(totals);
    }

    const char* worker_name() const override {
        const auto safe = [](const TokenField& field) { return field.reader.is_parallel_safe(); };
        return std::ranges::all_of(fields, safe) ? "tokenize" : nullptr;
    }

    void share(protocol::Writer& out) const override {
        out.put(table_).put(worker_bytes_).put(fields.size());
        for (const TokenField& field : fields) {
            out.put(field.reader.arguments()).put_text(pg::detoasted_bytes(field.model.to_json()));
            out.put(field.column).put(field.null_column).put(field.attribute).put(field.is_key);
        }
    }

    void combine(std::size_t worker, protocol::Message& report) override {
        Share& share = share_of(worker);
        if (const std::string_view records = report.get_text(); !records.empty())
            return share.rows.append(records);
        count(report.get<Totals>());
        Vocabulary& own = all_.vocabularies_[share.vocabulary];
        own.rows = report.get_vector<std::uint64_t>();
        while (!report.exhausted()) own.keys.add(report.get_text());
    }

private:
    void send(std::string_view records) override { share_of(0).rows.append(records); }

    Share& share_of(std::size_t worker) {
        const auto [share, is_new] =
            shares_.try_emplace(worker, all_.spill_, worker == 0 ? 0 : all_.vocabularies_.size());
        if (is_new && worker != 0) all_.vocabularies_.emplace_back();
        return share->second;
    }

    void count(const Totals& more) {
        all_.totals_.rows += more.rows;
        all_.totals_.tokens += more.tokens;
        all_.totals_.strays += more.strays;
        all_.totals_.stray_bytes += more.stray_bytes;
    }

    TokenizedRows& all_;
    std::map<std::size_t, Share>& shares_;
    Oid table_;
    std::size_t worker_bytes_;
};

TokenizedRows::TokenizedRows(Sources& sources, client::Activity& activity) {
    activity.begin("reading", sources.estimated_rows());
    for (const SourceTable& table : sources.tables()) {
        Leader leader(*this, sources, table);
        if (table.fields.empty()) {
            leader.finish();
        } else {
            table.source.feed(leader, &activity);
        }
    }
}

// Merges the shares. Their rows come in long runs, so the nearest rival is looked for once a run.
void TokenizedRows::for_each(const std::function<void(const TokenizedRow&)>& visit) const {
    struct Cursor {
        Partitions::Reader reader;
        std::size_t vocabulary;
        std::optional<std::string_view> record = std::nullopt;

        std::uint64_t id() const {
            std::string_view rest = record.value_or("");
            return record ? take<RowHead>(rest).id : UINT64_MAX;
        }
    };
    std::vector<std::string_view> strays;
    for (std::size_t table = 0; table < shares_.size(); ++table) {
        std::deque<Cursor> cursors;
        for (const auto& [worker, share] : shares_[table]) {
            cursors.push_back({Partitions::Reader(share.rows), share.vocabulary});
            cursors.back().record = cursors.back().reader.next();
        }
        while (!cursors.empty()) {
            Cursor& first = *std::ranges::min_element(cursors, {}, &Cursor::id);
            if (!first.record) break;
            std::uint64_t rival = UINT64_MAX;
            for (const Cursor& other : cursors)
                rival = &other == &first ? rival : std::min(rival, other.id());
            for (; first.record && first.id() <= rival; first.record = first.reader.next()) {
                std::string_view rest = first.record.value_or("");
                const auto head = take<RowHead>(rest);
                const std::string_view numbers =
                    bytes_of(pg::take_array<char>(rest, head.numbers * sizeof(RowValue)));
                const std::span<const std::uint32_t> codes = take_words(rest, head.codes);
                strays.resize(head.strays);
                for (std::string_view& stray : strays)
                    stray = bytes_of(pg::take_array<char>(rest, take<std::uint32_t>(rest)));
                visit({table, first.vocabulary, codes, strays, numbers, head.key_hash});
            }
        }
    }
}

}  // namespace quarry::cognitive
