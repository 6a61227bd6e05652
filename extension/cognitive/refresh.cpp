// quarry.refresh_model.
//
// It compares each row of the source with what the model has of it. Nothing that training has
// learnt changes, counts included, so the rows that are left alone stay comparable with the others.
#include <unordered_map>

#include "extension/cognitive/edits.h"
#include "extension/cognitive/grants.h"
#include "extension/cognitive/row_reader.h"
#include "extension/cognitive/sql.h"
#include "extension/source/source.h"
#include "kernels/cognitive/mixture.h"

extern "C" {
#include <access/xact.h>
#include <storage/lmgr.h>
#include <tcop/utility.h>
#include <utils/snapmgr.h>
}

namespace quarry::cognitive {
namespace {

// The rise in a column's mean surprise that calls for training. It is what moving all its numbers
// by a standard deviation gives, or unknown values in about a tenth of the rows.
constexpr double kDrift = 0.5;

// Training sums a mean in float32, and in another order.
bool is_same(Vector a, Vector b) {
    constexpr double kRounding = 1e-5;
    double squares = 0;
    for (std::size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b[i], 2);
    return std::sqrt(squares) <= kRounding * norm(a);
}

Model& with_profiles(Model& model) {
    model.require_profiles("refresh_model");
    return model;
}

class Refresh {
public:
    Refresh(Oid model, Oid source)
        : lexicon_(model),
          source_(source),
          reader_(with_profiles(lexicon_.model()), source_.relation()->rd_att),
          key_column_(check_columns()),
          edits_(model) {
        for (const RowReader::Part& part : reader_.parts())
            attributes_.push_back(part.field.number);
        source_.select(attributes_);
    }

    std::uint64_t run() {
        client::Activity activity("refresh_model", "reading the model");
        read_model(activity);
        activity.begin("comparing", source_.estimated_rows());
        source_.read([&](const source::Row& row) {
            compare(reader_.read(lexicon_, row.values), row.values[0]);
            activity.step();
        });
        if (rows_read_ == 0) {
            throw Error(
                sqlstate::data_exception,
                {.message = concat("there are no rows in ", pg::name_of(source_.relation())),
                 .hint = "To lose all of a model's rows, drop it."});
        }
        for (auto& [number, row] : rows_) {
            pg::check_interrupts();
            if (row.state != State::unmet) continue;
            row.state = State::stale;
            ++changes_;
        }
        if (changes_ > 0) {
            activity.begin("writing", 0);
            lexicon_.model().scan(std::nullopt, [&](const Model::Listed& own) { relist(own); });
            review_grants(
                lexicon_.model().oid(),
                std::array{SourceColumns{RelationGetRelid(source_.relation()), attributes_}},
                false);
            edits_.apply();
        }
        report_drift();
        return changes_;
    }

private:
    enum class State : std::uint8_t { other_table, unmet, same, stale };
    struct KnownRow {
        std::uint64_t fingerprint = 0;  // the sum of its tokens' hashes
        State state = State::other_table;
    };
    struct Mean {
        double sum = 0;
        double count = 0;
    };

    // A row that lacked a column would seem to have changed. Returns the key's.
    const ModelColumn& check_columns() {
        const std::string& name = lexicon_.model().name();
        const ModelColumn* key = nullptr;
        for (const ModelColumn& column : lexicon_.model().columns()) {
            for (const Origin& origin : column.origins) {
                if (origin.table != reader_.table()) continue;
                pg::named_column(source_.relation(), origin.column);
                if (origin.key) key = &column;
            }
        }
        const char* problem = key == nullptr ? "It was trained without a key for them."
                              : reader_.profile() == nullptr ? "There were none in training."
                              : std::ranges::count(key->origins, true, &Origin::key) > 1
                                  ? "They share their key with another of its tables."
                                  : nullptr;
        if (problem == nullptr) return *key;
        throw Error(
            sqlstate::object_not_in_prerequisite_state,
            {concat("model ", name, " cannot follow the rows of ", pg::name_of(source_.relation())),
             problem,
             key == nullptr ? "Train it again with a key_column, and replace => true."
                            : "Train it again, with replace => true."});
    }

    void read_model(client::Activity& activity) {
        lexicon_.model().scan(std::nullopt, [&](const Model::Listed& listed) {
            const std::uint64_t hash = hash_of(listed.token);
            for (const RowNumber number : listed.postings.rows) {
                pg::check_interrupts();
                rows_[number].fingerprint += hash;
                next_row_ = std::max(next_row_, number + 1);
            }
            activity.step();
            if (!listed.postings.own) return;
            own_rows_[hash] = *listed.postings.own;
            if (listed.column == key_column_.name) rows_[*listed.postings.own].state = State::unmet;
        });
    }

    std::optional<RowNumber> own_row(std::string_view token) const {
        const auto found = own_rows_.find(hash_of(token));
        return found == own_rows_.end() ? std::nullopt : std::optional(found->second);
    }

    [[noreturn]] void refuse_key(const char* state, const char* problem, pg::Value key) const {
        Relation table = source_.relation();
        throw Error(state, {concat("a key of ", pg::name_of(table), ' ', problem),
                            pg::describe_row(table, pg::column_at(table, attributes_.front()), key),
                            "A model can follow only rows that each have a key of their own."});
    }

    // The row's number, and whether the model had it.
    std::pair<RowNumber, bool> identify(const ReadRow& row, pg::Value key) {
        if (!key) refuse_key(sqlstate::null_value_not_allowed, "is NULL", key);
        if (row.key_text.empty())
            refuse_key(sqlstate::datatype_mismatch, "has another type than in training", key);
        const auto [place, is_new] = own_rows_.try_emplace(hash_of(row.key_text), next_row_);
        const RowNumber number = place->second;
        if (is_new && ++next_row_ > kMaxRows) {
            throw Error(sqlstate::program_limit_exceeded,
                        {.message = concat("model ", lexicon_.model().name(), " has had ", kMaxRows,
                                           " rows"),
                         .hint = "Train it again, with replace => true."});
        }
        if (!is_new && rows_[number].state != State::unmet)
            refuse_key(sqlstate::unique_violation, "is in several rows", key);
        return {number, !is_new};
    }

    void compare(const ReadRow& row, pg::Value key) {
        ++rows_read_;
        const auto [number, known] = identify(row, key);
        double total = 0;
        const std::vector<Surprise> surprises = surprises_of(*reader_.profile(), row.values);
        for (const auto& [column, nats] : surprises) {
            surprise_[column].sum += capped_surprise(nats);
            ++surprise_[column].count;
            total += nats;
        }
        if (!std::isfinite(total)) lexicon_.model().refuse_damage("its rows");

        std::vector<TokenPtr> tokens = row.tokens;
        if (row.key) tokens.push_back(row.key);
        std::vector<TokenPtr> trained;
        std::uint64_t fingerprint = 0;
        for (const TokenPtr& token : tokens) {
            fingerprint += hash_of(token->text);
            if (token->count > 1) trained.push_back(token);
        }
        // A row with no trained token keeps the random vector that training gave it.
        std::vector<float> mean = !trained.empty() ? mean_of(trained)
                                  : row.key        ? row.key->vector
                                                   : std::vector<float>(lexicon_.dimensions());
        reader_.finish(lexicon_, row, Meaning::of_values, mean);
        std::vector<float> of_key = mean;
        if (row.key && row.key->count > 1)
            reader_.finish(lexicon_, row, Meaning::of_key, of_key = row.key->vector);
        const double commonality = commonality_of(*reader_.profile(), row.values);

        const bool same = known && row.key && rows_[number].fingerprint == fingerprint &&
                          is_same(of_key, row.key->vector) &&
                          std::abs(row.key->commonality.value_or(0) / commonality - 1) < 1e-6;
        rows_[number].state = same ? State::same : State::stale;
        if (same) return;
        ++changes_;
        if (!row.key) {
            edits_.insert({row.key_text, of_key, commonality}, key_column_.name,
                          PostingsWriter(number).bytes());
        }
        for (const TokenPtr& token : tokens) {
            additions_[hash_of(token->text)].push_back(number);
            if (token == row.key) {
                edits_.update({token->text, of_key, commonality});
            } else if (own_row(token->text) == number) {
                edits_.update({token->text, mean, commonality});
            }
        }
    }

    // A token that stood for one row goes once no row has it. A trained value stays.
    void relist(const Model::Listed& listed) {
        std::vector<RowNumber> before = listed.postings.rows;
        std::ranges::sort(before);
        std::vector<RowNumber> rows = before;
        std::erase_if(rows, [&](RowNumber number) { return rows_[number].state == State::stale; });
        if (const auto added = additions_.find(hash_of(listed.token)); added != additions_.end())
            rows.insert(rows.end(), added->second.begin(), added->second.end());
        std::ranges::sort(rows);
        rows.erase(std::ranges::unique(rows).begin(), rows.end());
        if (rows == before) return;
        if (rows.empty() && (listed.count == 1 || listed.column == key_column_.name))
            return edits_.remove(listed.token, listed.described);
        std::optional<RowNumber> own = own_row(listed.token);
        if (own && !std::ranges::binary_search(rows, *own)) own.reset();
        PostingsWriter postings(own);
        for (const RowNumber number : rows) postings.add(number);
        edits_.update_postings(listed.token, postings.bytes());
    }

    void report_drift() {
        std::vector<std::string> drifted;
        for (const auto& [column, mean] : surprise_) {
            if (mean.sum / mean.count - reader_.profile()->columns[column].usual > kDrift)
                drifted.push_back(lexicon_.model().columns()[column].name);
        }
        if (drifted.empty()) return;
        pg::notice(
            concat("the values of ", some_of(drifted), " have drifted from those that model ",
                   lexicon_.model().name(), " was trained on"),
            "Train it again, with replace => true.");
    }

    Lexicon lexicon_;
    source::Source source_;
    RowReader reader_;
    const ModelColumn& key_column_;
    std::vector<AttrNumber> attributes_;  // the key comes first
    ModelEdits edits_;

    // Tokens go by their hashes.
    std::unordered_map<RowNumber, KnownRow> rows_;
    std::unordered_map<std::uint64_t, RowNumber> own_rows_;
    std::unordered_map<std::uint64_t, std::vector<RowNumber>> additions_;
    RowNumber next_row_ = 0;

    std::map<std::uint32_t, Mean> surprise_;  // by column
    std::uint64_t rows_read_ = 0;
    std::uint64_t changes_ = 0;
};

}  // namespace

// quarry.refresh_model(model, source). The lock lets readers in, and makes a second refresh or a
// replacement wait. The snapshot is taken after it, so that it sees what the last one did.
QUARRY_FUNCTION(refresh_model) {
    const Oid model = DatumGetObjectId(call.next_required("model"));
    const Oid source = DatumGetObjectId(call.next_required("source"));
    pg::call(PreventCommandIfReadOnly, "refresh_model");
    pg::require_owner(pg::open_table(model).get());
    pg::guard([&] {
        UnlockRelationOid(model, AccessShareLock);  // which a replacement would wait for
        LockRelationOid(model, ShareRowExclusiveLock);
        CommandCounterIncrement();
        PushActiveSnapshot(GetTransactionSnapshot());
    });
    const pg::OpenRelation table = pg::open_table(model);
    if (table->rd_rel->relkind != RELKIND_RELATION || pg::under_row_security(table.get())) {
        throw Error(sqlstate::wrong_object_type,
                    {.message = concat("model ", pg::name_of(table.get()), " cannot be refreshed"),
                     .hint = "Refresh a plain table, as a role that sees all its rows."});
    }
    const std::uint64_t changes = Refresh(model, source).run();
    pg::call(PopActiveSnapshot);
    return pg::bigint_datum(changes);
}

}  // namespace quarry::cognitive
