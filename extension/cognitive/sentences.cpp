#include "extension/cognitive/sentences.h"

namespace quarry::cognitive {
namespace {

// A row must fit in a tile.
constexpr std::size_t kMaxRowTokens = 1'000'000;

// Small enough for one tile to mix some hundreds.
constexpr std::size_t kRowChunkBytes = 8 * kKiB;

// What becomes of a token: its TokenId, or one of these.
using Fate = std::uint32_t;
constexpr Fate kSingle = UINT32_MAX;
constexpr Fate kDropped = UINT32_MAX - 1;

// A key is a token as its column's number and its spelling. While the dictionary has room, a row
// holds its codes. Later keys are strays, which are written out wherever they occur, and numbered
// by occurrence. The counting pass counts both kinds, from records that are this and a key.
struct Entry {
    static constexpr std::uint64_t kCoded = std::uint64_t{1} << 63;

    std::uint64_t ticket;  // a stray's number, or a code with kCoded
    std::uint64_t count;
};

std::uint32_t column_in(std::string_view key) { return take<std::uint32_t>(key); }
std::string_view spelling_in(std::string_view key) { return key.substr(sizeof(std::uint32_t)); }
std::string_view key_in(std::string_view entry) { return entry.substr(sizeof(Entry)); }

// These counts only weigh tokens against each other.
void count_in(std::uint32_t& count, std::uint64_t more) {
    count = static_cast<std::uint32_t>(std::min<std::uint64_t>(count + more, UINT32_MAX));
}

// The foreign keys of each row whose own key is trained.
class Links {
public:
    void begin_table(const SourceTable& table, std::size_t columns) {
        roles_.assign(columns, Role::none);
        for (const Field& field : table.fields) {
            if (field.refers()) roles_[field.column] = Role::reference;
        }
        if (table.key) roles_[table.fields[*table.key].column] = Role::key;
    }

    void see(std::uint32_t column, TokenId token) {
        if (roles_[column] == Role::key) keys_.push_back(token);
        if (roles_[column] == Role::reference) references_.push_back(token);
    }

    // A row that refers to its own table has two keys that nothing here tells apart.
    void end_row() {
        for (const TokenId reference : references_) {
            if (keys_.size() == 1) links_.emplace_back(keys_.front(), reference);
        }
        keys_.clear();
        references_.clear();
    }

    void seal() {
        std::ranges::sort(links_, [](const Link& a, const Link& b) {
            pg::check_interrupts();
            return a < b;
        });
    }

    // What a row's tokens refer to, and it lacks. They must be sorted.
    std::vector<TokenId> beyond(std::span<const TokenId> row) const {
        std::vector<TokenId> more;
        for (std::size_t i = 0; i < row.size() && !links_.empty(); ++i) {
            for (const Link& link : std::ranges::equal_range(links_, row[i], {}, &Link::first)) {
                if (!std::ranges::binary_search(row, link.second)) more.push_back(link.second);
            }
        }
        std::ranges::sort(more);
        more.erase(std::ranges::unique(more).begin(), more.end());
        more.resize(std::min(more.size(), kMaxRowTokens - row.size()));
        return more;
    }

private:
    enum class Role : std::uint8_t { none, key, reference };
    using Link = std::pair<TokenId, TokenId>;

    std::vector<Role> roles_;  // by column
    std::vector<TokenId> keys_;
    std::vector<TokenId> references_;
    std::vector<Link> links_;
};

class Builder {
public:
    Builder(Sources& sources, std::uint64_t min_count, std::uint64_t seed,
            client::Activity& activity)
        : sources_(sources),
          columns_(sources.columns()),
          min_count_(min_count),
          seed_(seed),
          activity_(activity),
          result_{0, 0, {}, {}, Partitions(1, kRowChunkBytes), Partitions(columns_.size())} {}

    Sentences build() && {
        read();
        count_tokens();
        pair_bins();
        shuffle(recode());
        return std::move(result_);
    }

private:
    struct RowCount {
        std::uint64_t rows = 0;
        std::uint64_t last_row = 0;  // counting from 1
    };

    struct Verdict {
        std::uint32_t place;  // of a stray, among those of its stream
        Fate fate;
    };

    std::string_view key_of(std::uint32_t column, std::string_view spelling) {
        const std::size_t length = sizeof column + spelling.size();
        if (key_.size() < length) key_.resize(length);
        std::memcpy(key_.data(), &column, sizeof column);
        copy_to(spelling, key_.data() + sizeof column);
        return {key_.data(), length};
    }

    std::uint32_t enter(std::string_view key) {
        const std::uint32_t code = dictionary_.add(key);
        row_counts_.resize(dictionary_.size());
        return code;
    }

    void step(std::uint64_t& done) {
        if (++done % 1024 == 0) activity_.reach(done);
    }

    void add_token(std::string_view key) {
        std::optional<std::uint32_t> code = dictionary_.find(key);
        if (!code &&
            dictionary_.bytes() + row_counts_.size() * sizeof(RowCount) < dictionary_bytes_) {
            code = enter(key);
        }
        if (!code) {
            row_strays_.add(key);
        } else if (RowCount& row_count = row_counts_[*code];
                   row_count.last_row <= result_.source_rows) {
            row_count = {row_count.rows + 1, result_.source_rows + 1};
            row_codes_.push_back(*code);
        }
    }

    void read_row(SourceTable& table, std::span<const pg::Value> values) {
        for (std::size_t i = 0; i < values.size(); ++i) {
            Field& field = table.fields[i];
            const std::uint32_t column = values[i] ? field.column : field.null_column;
            columns_[column].for_each_spelling(
                field.reader, values[i], [&](std::string_view spelling) {
                    add_token(key_of(column, spelling));
                    if (row_codes_.size() + row_strays_.size() > kMaxRowTokens)
                        refuse_row(table, values);
                });
        }
        const std::uint32_t strays = row_strays_.size();
        for (std::uint32_t i = 0; i < strays; ++i) {
            strays_.add(0, {field_of(Entry{stray_count_++, 1}), row_strays_[i]});
        }
        coded_rows_.add(0, {field_of(strays), bytes_of(std::span(row_codes_))});
        row_codes_.clear();
        if (strays > 0) row_strays_.clear();
        step(result_.source_rows);
    }

    [[noreturn]] static void refuse_row(const SourceTable& table,
                                        std::span<const pg::Value> values) {
        Relation relation = table.source.relation();
        Error error(sqlstate::program_limit_exceeded,
                    {.message = concat("a row of ", pg::name_of(relation), " has more than ",
                                       kMaxRowTokens, " distinct tokens"),
                     .hint = "Leave its longest column out with columns, or cut it in a view."});
        if (const std::optional<std::size_t> key = table.key) {
            const FormData_pg_attribute& own =
                *TupleDescAttr(relation->rd_att, table.attributes[*key] - 1);
            error.set_detail(pg::describe_row(
                relation, {own.attnum, own.atttypid, NameStr(own.attname)}, values[*key]));
        }
        throw Error(error);
    }

    // Bins are entered first, so that pair_bins() finds them.
    void read() {
        for (std::uint32_t column = 0; column < columns_.size(); ++column) {
            for (const std::string& bin : columns_[column].bins) enter(key_of(column, bin));
        }
        activity_.begin("reading", sources_.estimated_rows());
        for (SourceTable& table : sources_.tables()) {
            first_rows_.push_back(result_.source_rows);
            if (table.fields.empty()) continue;
            table.source.read([&](const source::Row& row) { read_row(table, row.values); });
        }
    }

    void add_group(std::uint32_t column, std::uint64_t count, std::uint32_t salt,
                   std::span<const TokenId> tokens, std::string_view spellings) {
        const auto words = static_cast<std::uint32_t>(1 + tokens.size());
        result_.groups.add(column, {field_of(count), field_of(words), field_of(salt),
                                    bytes_of(tokens), spellings});
    }

    void judge_share(Partitions& shares, std::size_t share) {
        Dictionary keys;
        std::vector<std::uint64_t> counts;
        shares.for_each(share, [&](std::string_view record) {
            const auto entry = take<Entry>(record);
            const std::uint32_t code = keys.add(record);
            if (code == counts.size()) counts.push_back(0);
            counts[code] += entry.count;
        });
        std::vector<Fate> fates(keys.size(), kSingle);
        for (std::uint32_t code = 0; code < keys.size(); ++code) {
            ModelColumn& column = columns_[column_in(keys[code])];
            if (counts[code] < (column.is_key() ? 1 : min_count_)) {
                fates[code] = kDropped;
            } else {
                ++column.tokens;
            }
        }
        const auto trained = [&](std::uint32_t code) {
            return fates[code] != kDropped && counts[code] > 1;
        };
        for (const std::uint32_t code : keys.by_hash(0, trained)) {
            if (result_.counts.size() == kDropped) {
                throw Error(
                    sqlstate::program_limit_exceeded,
                    {.message = concat("more than ", kDropped, " tokens are in several rows"),
                     .hint = "Raise min_count."});
            }
            pg::check_interrupts();
            fates[code] = static_cast<TokenId>(result_.counts.size());
            count_in(result_.counts.emplace_back(), counts[code]);
            const std::uint32_t column = column_in(keys[code]);
            ++columns_[column].repeated;
            add_group(column, counts[code], 0, std::span(&fates[code], 1),
                      std::string(spelling_in(keys[code])) + '\0');
        }
        shares.for_each(share, [&](std::string_view record) {
            const std::uint64_t ticket = take<Entry>(record).ticket;
            const Fate fate = fates[keys.add(record)];
            if (ticket >= Entry::kCoded) {
                fates_[ticket - Entry::kCoded] = fate;
            } else if (fate != kSingle) {
                const Verdict verdict{static_cast<std::uint32_t>(ticket % verdict_span_), fate};
                verdicts_.add(ticket / verdict_span_, {field_of(verdict)});
            }
        });
    }

    void count_tokens() {
        Partitions entries;
        strays_.for_each(0, [&](std::string_view record) { entries.add(0, {record}); });
        for (std::uint32_t code = 0; code < dictionary_.size(); ++code) {
            pg::check_interrupts();
            entries.add(0, {field_of(Entry{Entry::kCoded | code, row_counts_[code].rows}),
                            dictionary_[code]});
        }
        row_counts_ = std::vector<RowCount>();
        fates_.resize(dictionary_.size());
        verdicts_ = Partitions(stray_count_ / verdict_span_ + 1);
        Partitions shares = std::move(entries).partitioned(
            [](std::string_view record) { return hash_of(key_in(record)); });
        activity_.begin("counting", shares.size());
        for (std::size_t share = 0; share < shares.size(); ++share) {
            judge_share(shares, share);
            activity_.advance(1);
        }
    }

    void pair_bins() {
        for (std::uint32_t column = 0; column < columns_.size(); ++column) {
            for (Fate lower = kDropped; const std::string& bin : columns_[column].bins) {
                const Fate upper = fates_[dictionary_.add(key_of(column, bin))];
                if (lower < kDropped && upper < kDropped) result_.bins.push_back({lower, upper});
                lower = upper;
            }
        }
    }

    // Strays must be asked for in their order.
    Fate fate_of_stray(std::uint64_t ticket) {
        if (ticket % verdict_span_ == 0) {
            stray_fates_.assign(std::min(verdict_span_, stray_count_ - ticket), kSingle);
            verdicts_.for_each(ticket / verdict_span_, [&](std::string_view record) {
                const auto verdict = take<Verdict>(record);
                stray_fates_[verdict.place] = verdict.fate;
            });
        }
        return stray_fates_[ticket % verdict_span_];
    }

    void group_for_singles(std::span<std::string> keys, std::span<const TokenId> tokens) {
        std::ranges::sort(keys);
        std::uint64_t salt = 0;
        if (tokens.empty()) {
            for (const std::string& key : keys) salt = hash_of(key, salt);
        }
        std::string spellings;
        for (std::size_t i = 0; i < keys.size(); ++i) {
            spellings.append(spelling_in(keys[i])) += '\0';
            const std::uint32_t column = column_in(keys[i]);
            if (i + 1 < keys.size() && column_in(keys[i + 1]) == column) continue;
            add_group(column, 1, static_cast<std::uint32_t>(salt), tokens, spellings);
            spellings.clear();
        }
    }

    Partitions recode() {
        activity_.begin("numbering", result_.source_rows);
        Partitions rows;
        Partitions::Reader strays(strays_[0]);
        std::vector<TokenId> tokens;
        std::vector<std::string> singles;
        std::uint64_t done = 0;
        const auto meet = [&](Fate fate, std::string_view key) {
            if (fate == kSingle) singles.emplace_back(key);
            if (fate >= kDropped) return;
            tokens.push_back(fate);
            links_.see(column_in(key), fate);
        };
        std::size_t table = 0;
        coded_rows_.for_each(0, [&](std::string_view row) {
            for (; table < first_rows_.size() && first_rows_[table] == done; ++table) {
                links_.begin_table(sources_.tables()[table], columns_.size());
            }
            tokens.clear();
            singles.clear();
            for (auto left = take<std::uint32_t>(row); left > 0; --left) {
                std::string_view record = strays.next().value_or("");
                const Fate fate = fate_of_stray(take<Entry>(record).ticket);
                meet(fate, record);
            }
            for (const std::uint32_t code : take_words(row, row.size() / sizeof(std::uint32_t))) {
                meet(fates_[code], dictionary_[code]);
            }
            links_.end_row();
            std::ranges::sort(tokens);
            group_for_singles(singles, tokens);
            if (!tokens.empty()) rows.add(0, {bytes_of(std::span(tokens))});
            step(done);
        });
        links_.seal();
        dictionary_ = {};
        coded_rows_ = Partitions();
        return rows;
    }

    void add_sentence(std::string_view row, std::uint64_t copies) {
        std::string_view rest = row;
        const std::span<const TokenId> own = take_words(rest, row.size() / sizeof(TokenId));
        const std::vector<TokenId> more = links_.beyond(own);
        if (own.size() + more.size() < 2) return;
        for (const TokenId token : more) count_in(result_.counts[token], copies);
        result_.occurrences += copies * (own.size() + more.size());
        for (std::uint64_t i = 0; i < copies; ++i) {
            pg::check_interrupts();
            result_.rows.add(0, {row, bytes_of(std::span(more))});
        }
    }

    void shuffle(Partitions rows) {
        Partitions shares =
            std::move(rows).partitioned([&](std::string_view row) { return hash_of(row, seed_); });
        activity_.begin("shuffling", shares.size());
        for (std::size_t share = 0; share < shares.size(); ++share) {
            Dictionary distinct;
            std::vector<std::uint64_t> copies;
            shares.for_each(share, [&](std::string_view row) {
                const std::uint32_t code = distinct.add(row);
                if (code == copies.size()) copies.push_back(0);
                ++copies[code];
            });
            for (const std::uint32_t code : distinct.by_hash(seed_, [](auto) { return true; })) {
                add_sentence(distinct[code], copies[code]);
            }
            activity_.advance(1);
        }
    }

    Sources& sources_;
    std::vector<ModelColumn>& columns_;
    std::uint64_t min_count_;
    std::uint64_t seed_;
    client::Activity& activity_;
    Sentences result_;

    // Its arrays double as they grow.
    std::size_t dictionary_bytes_ = working_bytes() / 4;
    Dictionary dictionary_;
    std::vector<RowCount> row_counts_;  // by code
    std::vector<Fate> fates_;           // likewise

    std::vector<char> key_;
    std::vector<std::uint32_t> row_codes_;
    Dictionary row_strays_;

    Partitions coded_rows_;                  // each a number of strays, and codes
    std::vector<std::uint64_t> first_rows_;  // of each table
    Links links_;
    Partitions strays_;
    std::uint64_t stray_count_ = 0;

    // The fates of the strays that are not single, in a stream for each span of their numbers.
    std::uint64_t verdict_span_ = working_bytes() / 8 / sizeof(Fate);
    Partitions verdicts_;
    std::vector<Fate> stray_fates_;
};

}  // namespace

Sentences read_sentences(Sources& sources, std::uint64_t min_count, std::uint64_t seed,
                         client::Activity& activity) {
    return Builder(sources, min_count, seed, activity).build();
}

}  // namespace quarry::cognitive
