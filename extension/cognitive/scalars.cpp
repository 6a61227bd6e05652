// The functions of a model that give one value, and so may be called for every row of a table.
#include <map>

#include "extension/cognitive/lexicon.h"
#include "extension/cognitive/sql.h"
#include "extension/pg/memory.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <access/htup_details.h>
#include <access/xact.h>
#include <storage/sinval.h>
#include <utils/snapmgr.h>
#include <utils/typcache.h>
}

namespace quarry::cognitive {
namespace {

// All that decides what a call may see. PL/pgSQL keeps a function's state from one statement to the
// next, so the end of a query cannot be relied on. Of two snapshots with one xmax, the later has
// fewer transactions in progress or is the same.
struct Circumstances {
    Oid model = InvalidOid;
    Oid role = InvalidOid;
    TimestampTz statement = 0;
    SubTransactionId subtransaction = 0;
    CommandId command = 0;
    CommandId visible_command = 0;
    TransactionId xmax = 0;
    std::uint64_t in_progress = 0;
    std::uint64_t invalidations = 0;

    static Circumstances now(Oid model) {
        const SnapshotData& snapshot = *GetActiveSnapshot();
        return {model,
                GetUserId(),
                GetCurrentStatementStartTimestamp(),
                GetCurrentSubTransactionId(),
                GetCurrentCommandId(false),
                snapshot.curcid,
                snapshot.xmax,
                std::uint64_t{snapshot.xcnt} << 32 | static_cast<std::uint32_t>(snapshot.subxcnt),
                SharedInvalidMessageCounter};
    }

    friend bool operator==(const Circumstances&, const Circumstances&) = default;
};

// How the rows of one type become tokens.
class RowReader {
public:
    RowReader(Model& model, TupleDesc row) : type_(row->tdtypeid), modifier_(row->tdtypmod) {
        const std::string table = table_for(model, row);
        for (const ModelColumn& column : model.columns()) {
            for (const Origin& origin : column.origins) {
                const int position = origin.table == table ? position_of(row, origin.column) : -1;
                if (position < 0) continue;
                const Oid type = TupleDescAttr(row, position)->atttypid;
                parts_.push_back(
                    {position, ValueReader(type, origin.key), &column, prefix_of(column.name),
                     prefix_of(origin.name()) + std::string(kNullSpelling), origin.key});
            }
        }
    }

    bool reads(TupleDesc row) const { return row->tdtypeid == type_ && row->tdtypmod == modifier_; }

    // The key names the row and does not describe it, so it counts only if nothing else is known.
    std::vector<TokenPtr> tokens(Lexicon& lexicon, std::span<const pg::Value> values) {
        std::vector<TokenPtr> found;
        for (const bool key : {false, true}) {
            for (Part& part : parts_) {
                if (part.key != key) continue;
                const pg::Value value = values[part.position];
                part.column->for_each_spelling(part.reader, value, [&](std::string_view spelling) {
                    TokenPtr token =
                        lexicon.exact(value ? part.prefix + std::string(spelling) : part.null);
                    if (token) found.push_back(std::move(token));
                });
            }
            if (!found.empty()) break;
        }
        std::ranges::sort(found, {}, &Token::text);
        found.erase(std::ranges::unique(found, {}, &Token::text).begin(), found.end());
        return found;
    }

private:
    struct Part {
        int position;
        ValueReader reader;
        const ModelColumn* column;
        std::string prefix;
        std::string null;
        bool key;
    };

    static int position_of(TupleDesc row, const std::string& name) {
        for (int i = 0; i < row->natts; ++i) {
            const FormData_pg_attribute& own = *TupleDescAttr(row, i);
            if (!own.attisdropped && name == NameStr(own.attname)) return i;
        }
        return -1;
    }

    // The source that the row's type is named after, or else that with most of its columns.
    static std::string table_for(Model& model, TupleDesc row) {
        std::map<std::string, int> shared;
        std::vector<std::string> names;
        for (const ModelColumn& column : model.columns()) {
            for (const Origin& origin : column.origins) {
                names.push_back(origin.name());
                if (position_of(row, origin.column) >= 0) ++shared[origin.table];
            }
        }
        if (shared.empty()) {
            throw Error(sqlstate::undefined_column,
                        {concat("the row has none of the columns that model ", model.name(),
                                " was trained on"),
                         names.empty() ? "" : concat("Those are ", some_of(names), "."),
                         "Columns are matched by name: pass a row of a table or of a subquery."});
        }
        if (const Oid table = pg::call(get_typ_typrelid, row->tdtypeid); OidIsValid(table)) {
            const std::string own = quoted_if(pg::call(get_rel_name, table), ".");
            const char* schema =
                pg::call(get_namespace_name_or_temp, pg::call(get_rel_namespace, table));
            for (const std::string& name : {quoted_if(schema, ".") + '.' + own, own}) {
                if (shared.contains(name)) return name;
            }
        }
        const int most = std::ranges::max_element(shared, {}, [](const auto& own) {
                             return own.second;
                         })->second;
        names.clear();
        for (const auto& [table, count] : shared) {
            if (count == most) names.push_back(table);
        }
        if (names.size() == 1) return names.front();
        throw Error(sqlstate::ambiguous_column,
                    {.message = concat("the row could be of any of ", some_of(names)),
                     .hint = "Pass more of its columns, or cast it to its table's type."});
    }

    Oid type_;
    int32 modifier_;
    std::vector<Part> parts_;
};

// What one place in a query keeps from call to call.
struct Memory {
    Circumstances circumstances;
    std::optional<Lexicon> lexicon;
    std::optional<RowReader> rows;
    MemoryContext row_context = nullptr;  // where its output functions keep their caches

    RowReader& reader_for(Model& model, TupleDesc row, MemoryContext parent) {
        if (rows && rows->reads(row)) return *rows;
        rows.reset();
        MemoryContext outer = pg::guard([&] {
            if (row_context != nullptr) MemoryContextDelete(std::exchange(row_context, nullptr));
            row_context = AllocSetContextCreate(parent, "quarry", ALLOCSET_SMALL_SIZES);
            return MemoryContextSwitchTo(row_context);
        });
        RowReader& reader = rows.emplace(model, row);
        MemoryContextSwitchTo(outer);
        return reader;
    }
};

Lexicon& lexicon_of(pg::Call& call) {
    Memory& memory = pg::kept_between_calls<Memory>(call);
    if (!ActiveSnapshotSet()) throw std::logic_error("a model was read without a snapshot");
    const Circumstances now = Circumstances::now(DatumGetObjectId(call[0]));
    if (memory.lexicon && memory.circumstances == now && memory.lexicon->model().is_plain()) {
        return *memory.lexicon;
    }
    memory.rows.reset();
    memory.circumstances = now;
    return memory.lexicon.emplace(now.model);
}

Datum null(pg::Call& call) {
    call.info()->isnull = true;
    return 0;
}

Datum array_of(Vector vector) {
    const pg::NewArray array = pg::new_real_array(vector.size());
    copy_to(vector, array.elements.data());
    return array.datum;
}

}  // namespace

// quarry.similarity(model, a, b)
QUARRY_FUNCTION(similarity) {
    Lexicon& lexicon = lexicon_of(call);
    const TokenPtr a = lexicon.find(pg::detoasted_bytes(call[1]));
    const TokenPtr b = lexicon.find(pg::detoasted_bytes(call[2]));
    return a && b ? Float8GetDatum(cosine_similarity(a->vector, b->vector)) : null(call);
}

// quarry.embedding(model, token)
QUARRY_FUNCTION(embedding) {
    const TokenPtr token = lexicon_of(call).find(pg::detoasted_bytes(call[1]));
    return token ? array_of(token->vector) : null(call);
}

// quarry.commonality(model, token)
QUARRY_FUNCTION(commonality) {
    Lexicon& lexicon = lexicon_of(call);
    const TokenPtr token = lexicon.find(pg::detoasted_bytes(call[1]));
    if (!token) return null(call);
    const ModelColumn* column = lexicon.model().column(token->column);
    if (column == nullptr) {
        throw Error(sqlstate::object_not_in_prerequisite_state,
                    {concat("model ", lexicon.model().name(), " has no centroid of its column ",
                            pg::excerpt(token->column)),
                     "The row whose \"about\" holds it was deleted, or is hidden by a policy."});
    }
    lexicon.check_length(column->centroid.size(), column->name);
    return Float8GetDatum(cosine_similarity(token->vector, column->centroid));
}

// quarry.odd_one_out(model, tokens)
QUARRY_FUNCTION(odd_one_out) {
    Lexicon& lexicon = lexicon_of(call);
    std::vector<Datum> texts;
    std::vector<TokenPtr> tokens;
    ValueReader(TEXTARRAYOID, false).for_each(call[1], [&](pg::Value given) {
        texts.push_back(given.value_or(0));
        tokens.push_back(given ? lexicon.find(pg::detoasted_bytes(*given)) : nullptr);
    });
    if (tokens.empty() || std::ranges::count(tokens, nullptr) > 0) return null(call);
    const std::vector<float> mean = direction_of(tokens);
    // A vector of zeros is like nothing.
    const auto odd = std::ranges::min_element(tokens, {}, [&](const TokenPtr& token) {
        pg::check_interrupts();
        const double similarity = cosine_similarity(token->vector, mean);
        return std::isnan(similarity) ? -2 : similarity;
    });
    return pg::text_datum(pg::detoasted_bytes(texts[odd - tokens.begin()]));
}

// quarry.token(model, column_name, value)
QUARRY_FUNCTION(token) {
    const pg::Value model = call.next();
    const std::optional<std::string> column = call.next_name();
    const pg::Value value = call.next();
    if (!model || !column) return null(call);
    const TokenPtr token = lexicon_of(call).token_for(
        *column, value ? std::optional(pg::detoasted_bytes(*value)) : std::nullopt);
    return token ? pg::text_datum(token->text) : null(call);
}

// quarry.embed_row(model, source_row)
QUARRY_FUNCTION(embed_row) {
    Lexicon& lexicon = lexicon_of(call);
    call.next();
    if (const Oid type = call.next_type(); !pg::call(type_is_rowtype, type)) {
        throw Error(
            sqlstate::datatype_mismatch,
            {.message =
                 concat("source_row must be a row, but has type ", pg::call(format_type_be, type)),
             .hint = "Pass a table's alias, as in SELECT quarry.embed_row(model, t) FROM t."});
    }
    HeapTupleData tuple{};
    TupleDesc row = pg::guard([&] {
        tuple.t_data = DatumGetHeapTupleHeader(call[1]);
        tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
        return lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(tuple.t_data),
                                           HeapTupleHeaderGetTypMod(tuple.t_data));
    });
    std::vector<pg::Value> values(row->natts);
    pg::guard([&] {
        auto* datums = static_cast<Datum*>(palloc(row->natts * sizeof(Datum)));
        auto* nulls = static_cast<bool*>(palloc(row->natts));
        heap_deform_tuple(&tuple, row, datums, nulls);
        for (int i = 0; i < row->natts; ++i) {
            if (!nulls[i]) values[i] = datums[i];
        }
    });

    RowReader& reader = pg::kept_between_calls<Memory>(call).reader_for(
        lexicon.model(), row, call.info()->flinfo->fn_mcxt);
    const std::vector<TokenPtr> tokens = reader.tokens(lexicon, values);
    if (tokens.empty()) return null(call);
    std::vector<double> sum(tokens.front()->vector.size());
    for (const TokenPtr& token : tokens) {
        for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += token->vector[i];
    }
    for (double& value : sum) value /= static_cast<double>(tokens.size());
    return array_of(std::vector<float>(sum.begin(), sum.end()));
}

}  // namespace quarry::cognitive
