#include "extension/cognitive/sentences.h"

#include "extension/cognitive/profiles.h"
#include "extension/cognitive/tokenizer.h"

namespace quarry::cognitive {
namespace {

// Small enough for one tile to mix some hundreds.
constexpr std::size_t kRowChunkBytes = 8 * kKiB;

// What becomes of a token: its TokenId, or one of these.
using Fate = std::uint32_t;
constexpr Fate kSingle = UINT32_MAX;
constexpr Fate kDropped = UINT32_MAX - 1;

// Tokens are counted from records that are this and a key. A ticket numbers the codes of all the
// vocabularies, and then the strays in the order that they occur.
struct Entry {
    std::uint64_t ticket;
    std::uint64_t count;
};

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

// A row's tokens and numbers as the values that a profile takes.
class ValueList {
public:
    explicit ValueList(std::span<const ModelColumn> columns) : columns_(columns) {}

    // The NULL of a foreign key is a value of the column that it refers to.
    void begin_table(const SourceTable& table) {
        homes_.resize(columns_.size());
        std::iota(homes_.begin(), homes_.end(), 0);
        for (const Field& field : table.fields) homes_[field.null_column] = field.column;
    }

    void begin_row(const TokenizedRow& row) {
        values_.clear();
        for (std::string_view rest = row.numbers; !rest.empty();) add(take<RowValue>(rest));
    }

    void add(std::string_view key, std::uint32_t rows) {
        const ModelColumn& column = columns_[column_in(key)];
        if (column.stands_for_number(spelling_in(key))) return;
        add({homes_[column_in(key)], rows, token_hash(column.name, spelling_in(key))});
    }

    RowValues end_row() {
        std::ranges::sort(values_);
        return values_;
    }

private:
    // A column without tokens has no row in the model to hold its profile.
    void add(RowValue value) {
        if (columns_[value.column].tokens > 0) values_.push_back(value);
    }

    std::span<const ModelColumn> columns_;
    std::vector<std::uint32_t> homes_;
    std::vector<RowValue> values_;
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
          rows_(std::make_unique<TokenizedRows>(sources, activity)),
          result_{rows_->totals().rows,
                  0,
                  {},
                  {},
                  Partitions(1, kRowChunkBytes),
                  Partitions(columns_.size()),
                  Inverter(columns_.size())} {}

    Sentences build() && {
        if (result_.source_rows > kMaxRows) {
            throw Error(sqlstate::program_limit_exceeded,
                        {.message = concat("a model learns from at most ", kMaxRows, " rows, not ",
                                           result_.source_rows),
                         .hint = "Train it on a view of some of them."});
        }
        count_tokens();
        pair_bins();
        shuffle(recode());
        return std::move(result_);
    }

private:
    struct Verdict {
        std::uint32_t place;  // of a stray, among those of its stream
        Fate fate;
    };

    void judge_share(Partitions& shares, std::size_t share) {
        Dictionary keys;
        std::vector<std::uint64_t> counts;
        std::vector<bool> strayed;
        std::vector<std::pair<std::uint64_t, std::uint32_t>> coded;  // tickets, and codes here
        shares.for_each(share, [&](std::string_view record) {
            const auto entry = take<Entry>(record);
            const std::uint32_t code = keys.add(record);
            if (code == counts.size()) {
                counts.push_back(0);
                strayed.push_back(false);
            }
            counts[code] += entry.count;
            if (entry.ticket < fates_.size()) return void(coded.emplace_back(entry.ticket, code));
            strayed[code] = true;
        });
        std::vector<Fate> fates(keys.size(), kSingle);
        for (std::uint32_t code = 0; code < keys.size(); ++code) {
            ModelColumn& column = columns_[column_in(keys[code])];
            if (counts[code] < (column.is_key() ? 1 : min_count_)) {
                fates[code] = kDropped;
            } else {
                ++column.tokens;
                column.commonest = std::max(column.commonest, counts[code]);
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
            ordinals_.push_back(result_.postings.add_token(column, result_.counts.back()));
            const std::array<std::uint32_t, 3> list{2, 0, fates[code]};  // its length, and no salt
            result_.groups.add(column, {field_of(counts[code]), field_of(list),
                                        spelling_in(keys[code]), field_of('\0')});
        }
        for (const auto& [ticket, code] : coded) fates_[ticket] = fates[code];
        bool has_verdicts = false;
        for (std::uint32_t code = 0; code < keys.size(); ++code) {
            has_verdicts |= strayed[code] && fates[code] != kSingle;
            const std::uint32_t column = column_in(keys[code]);
            if (fates[code] < kDropped && !columns_[column].bins.empty())
                bin_fates_[{column, std::string(spelling_in(keys[code]))}] = fates[code];
        }
        if (!has_verdicts) return;
        shares.for_each(share, [&](std::string_view record) {
            const std::uint64_t ticket = take<Entry>(record).ticket;
            const Fate fate = ticket < fates_.size() ? kSingle : fates[keys.add(record)];
            if (fate == kSingle) return;
            const std::uint64_t stray = ticket - fates_.size();
            const Verdict verdict{static_cast<std::uint32_t>(stray % verdict_span_), fate};
            verdicts_.add(stray / verdict_span_, {field_of(verdict)});
        });
    }

    void count_tokens() {
        const TokenizedRows::Totals& totals = rows_->totals();
        std::uint64_t bytes = totals.strays * (sizeof(Entry) + 4) + totals.stray_bytes;
        for (const Vocabulary& vocabulary : rows_->vocabularies()) bytes += vocabulary.keys.bytes();
        Partitions shares = Partitions::for_hashing(bytes);
        activity_.begin("counting", shares.size());
        std::uint64_t ticket = 0;
        const auto enter = [&](std::string_view key, std::uint64_t count) {
            shares.add(shares.share_of(hash_of(key)), {field_of(Entry{ticket++, count}), key});
        };
        for (const Vocabulary& vocabulary : rows_->vocabularies()) {
            first_tickets_.push_back(ticket);
            for (std::uint32_t code = 0; code < vocabulary.keys.size(); ++code) {
                pg::check_interrupts();
                enter(vocabulary.keys[code], vocabulary.rows[code]);
            }
        }
        fates_.resize(ticket);
        if (totals.strays > 0) {
            rows_->for_each([&](const TokenizedRow& row) {
                for (const std::string_view key : row.strays) enter(key, 1);
            });
        }
        verdicts_ = Partitions(totals.strays / verdict_span_ + 1);
        for (std::size_t share = 0; share < shares.size(); ++share) {
            judge_share(shares, share);
            activity_.advance(1);
        }
    }

    void pair_bins() {
        for (std::uint32_t column = 0; column < columns_.size(); ++column) {
            for (Fate lower = kDropped; const std::string& bin : columns_[column].bins) {
                const auto found = bin_fates_.find({column, bin});
                const Fate upper = found != bin_fates_.end() ? found->second : kDropped;
                if (lower < kDropped && upper < kDropped) result_.bins.push_back({lower, upper});
                lower = upper;
            }
        }
    }

    // Strays must be asked for in their order.
    Fate fate_of_stray(std::uint64_t ticket) {
        if (ticket % verdict_span_ == 0) {
            stray_fates_.assign(std::min(verdict_span_, rows_->totals().strays - ticket), kSingle);
            verdicts_.for_each(ticket / verdict_span_, [&](std::string_view record) {
                const auto verdict = take<Verdict>(record);
                stray_fates_[verdict.place] = verdict.fate;
            });
        }
        return stray_fates_[ticket % verdict_span_];
    }

    void group_for_singles(std::span<std::string_view> keys, std::span<const TokenId> tokens,
                           RowNumber row, std::uint32_t table, RowValues values) {
        std::ranges::sort(keys);
        std::uint64_t salt = 0;
        if (tokens.empty()) {
            for (const std::string_view key : keys) salt = hash_of(key, salt);
        }
        std::string spellings;
        for (std::size_t i = 0; i < keys.size(); ++i) {
            spellings.append(spelling_in(keys[i])) += '\0';
            const std::uint32_t column = column_in(keys[i]);
            if (i + 1 < keys.size() && column_in(keys[i + 1]) == column) continue;
            result_.groups.add(
                column,
                {field_of(std::uint64_t{1}),
                 field_of(static_cast<std::uint32_t>(1 + tokens.size())),
                 field_of(static_cast<std::uint32_t>(salt)), bytes_of(tokens), field_of(row),
                 field_of(table), field_of(values.size_bytes()), bytes_of(values), spellings});
            spellings.clear();
        }
    }

    Partitions recode() {
        activity_.begin("numbering", result_.source_rows);
        Partitions shares = Partitions::for_hashing(
            (rows_->totals().rows + rows_->totals().tokens) * sizeof(TokenId));
        std::vector<TokenId> tokens;
        std::vector<std::string_view> singles;
        ValueList values(columns_);
        Sampler sampler(sources_.tables().size(), rows_->totals().tokens, seed_);
        RowNumber number = 0;
        std::uint64_t strays = 0;
        std::uint32_t table = UINT32_MAX;
        std::uint32_t key_column = 0;
        rows_->for_each([&](const TokenizedRow& row) {
            if (std::exchange(table, row.table) != row.table) {
                const SourceTable& source = sources_.tables()[table];
                links_.begin_table(source, columns_.size());
                values.begin_table(source);
                key_column = source.key ? source.fields[*source.key].column : UINT32_MAX;
            }
            tokens.clear();
            singles.clear();
            values.begin_row(row);
            Fate own_key = kDropped;
            const auto meet = [&](Fate fate, std::string_view key) {
                if (column_in(key) == key_column && hash_of(key) == row.key_hash) {
                    own_key = fate;
                } else {
                    values.add(key, fate < kDropped ? result_.counts[fate] : 1);
                }
                if (fate == kSingle) singles.push_back(key);
                if (fate >= kDropped) return;
                tokens.push_back(fate);
                links_.see(column_in(key), fate);
                result_.postings.add(column_in(key), ordinals_[fate], number);
            };
            for (const std::string_view key : row.strays) meet(fate_of_stray(strays++), key);
            const Dictionary& keys = rows_->vocabularies()[row.vocabulary].keys;
            const Fate* fates = fates_.data() + first_tickets_[row.vocabulary];
            for (const std::uint32_t code : row.codes) meet(fates[code], keys[code]);
            links_.end_row();
            std::ranges::sort(tokens);
            const RowValues own = values.end_row();
            group_for_singles(singles, tokens, number, table, own);
            if (singles.empty()) {
                sampler.add(table, own);
            } else {
                sampler.add_unique(table, singles, own);
            }
            if (own_key < kDropped) {
                const auto [place, is_new] = result_.referred.try_emplace(own_key);
                place->second.reset();
                if (is_new) place->second = {number, table, {own.begin(), own.end()}};
            }
            const std::string_view record = bytes_of(std::span(tokens));
            if (!tokens.empty()) shares.add(shares.share_of(hash_of(record, seed_)), {record});
            if (++number % 1024 == 0) activity_.reach(number);
        });
        result_.postings.finish();
        result_.samples = std::move(sampler).finish();
        links_.seal();
        rows_.reset();
        return shares;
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

    void shuffle(const Partitions& shares) {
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
    std::unique_ptr<TokenizedRows> rows_;
    Sentences result_;

    std::vector<Fate> fates_;                   // by ticket, of the vocabularies' codes
    std::vector<std::uint64_t> first_tickets_;  // of each vocabulary
    std::map<std::pair<std::uint32_t, std::string>, Fate> bin_fates_;
    std::vector<std::uint32_t> ordinals_;  // by trained token
    Links links_;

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
