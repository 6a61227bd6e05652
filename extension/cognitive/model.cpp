#include "extension/cognitive/model.h"

#include "extension/cognitive/sql.h"
#include "extension/pg/memory.h"
#include "extension/pg/spill.h"
#include "extension/pg/vectors.h"
#include "extension/storage/catalog.h"

extern "C" {
#include <access/genam.h>
#include <access/relation.h>
#include <access/stratnum.h>
#include <access/tableam.h>
#include <access/xlog.h>
#include <catalog/pg_am.h>
#include <catalog/pg_opfamily.h>
#include <executor/nodeHash.h>
#include <optimizer/plancat.h>
#include <utils/array.h>
#include <utils/fmgroids.h>
#include <utils/inval.h>
#include <utils/lsyscache.h>
#include <utils/snapmgr.h>
}

namespace quarry::cognitive {
namespace {

// A lookup through the index loses about as much time as a scan takes for this many rows.
constexpr double kRowsPerLookup = 16;
constexpr std::uint64_t kFewLookups = 256;

class Slot {
public:
    explicit Slot(Relation table) : slot_(pg::call(table_slot_create, table, nullptr)) {}
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;
    ~Slot() {
        pg::release([&] { ExecDropSingleTupleTableSlot(slot_); });
    }

    TupleTableSlot* get() const { return slot_; }

private:
    TupleTableSlot* slot_;
};

bool lists_described_rows(Relation index, AttrNumber about) {
    const List* predicate = pg::call(RelationGetIndexPredicate, index);
    if (list_length(predicate) != 1 || !IsA(linitial(predicate), NullTest)) return false;
    const auto* test = static_cast<const NullTest*>(linitial(predicate));
    return test->nulltesttype == IS_NOT_NULL && IsA(test->arg, Var) &&
           reinterpret_cast<const Var*>(test->arg)->varattno == about &&
           !index->rd_index->indcheckxmin;
}

// A btree's rows: all of them, or those of one token.
class IndexScan {
public:
    IndexScan(Oid table, Oid index, pg::Value token) {
        pg::guard([&] {
            table_ = relation_open(table, NoLock);
            index_ = relation_open(index, NoLock);
            slot_ = table_slot_create(table_, nullptr);
            const int keys = token ? 1 : 0;
#if PG_VERSION_NUM >= 180000
            scan_ = index_beginscan(table_, index_, GetActiveSnapshot(), nullptr, keys, 0);
#else
            scan_ = index_beginscan(table_, index_, GetActiveSnapshot(), keys, 0);
#endif
            ScanKeyData key{};
            if (token) {
                ScanKeyEntryInitialize(&key, 0, 1, BTEqualStrategyNumber, InvalidOid,
                                       index_->rd_indcollation[0], F_TEXTEQ, *token);
            }
            index_rescan(scan_, &key, keys, nullptr, 0);
        });
    }
    IndexScan(const IndexScan&) = delete;
    IndexScan& operator=(const IndexScan&) = delete;
    ~IndexScan() {
        pg::release([&] {
            index_endscan(scan_);
            ExecDropSingleTupleTableSlot(slot_);
            relation_close(index_, NoLock);
            relation_close(table_, NoLock);
        });
    }

    // Null at the end.
    TupleTableSlot* next() {
        return pg::call(index_getnext_slot, scan_, ForwardScanDirection, slot_) ? slot_ : nullptr;
    }

private:
    Relation table_ = nullptr;
    Relation index_ = nullptr;
    TupleTableSlot* slot_ = nullptr;
    IndexScanDesc scan_ = nullptr;
};

void query(const std::string& sql, pg::Value parameter, const pg::Receive& receive) {
    pg::run_query(sql, receive, {.active_snapshot = true, .parameter = parameter});
}

}  // namespace

// Catalog changes, such as a REVOKE, are read here, since a lock that is already held skips that.
Model::Model(Oid oid) : oid_(oid) {
    pg::call(AcceptInvalidationMessages);
    const pg::OpenRelation table = pg::open_table(oid);
    own_name_ = RelationGetRelationName(table.get());
    name_ = pg::name_of(table.get());
    schema_ = RelationGetNamespace(table.get());
    const std::optional<Attributes> attributes = attributes_of(table.get());
    if (!attributes) {
        throw Error(sqlstate::wrong_object_type,
                    {.message = concat(name_, " is not a model"),
                     .hint = "Make one with quarry.train or quarry.import_model."});
    }
    attributes_ = *attributes;
    std::vector<AttrNumber> present(attributes_.begin(), attributes_.end());
    std::erase(present, 0);
    pg::require_select(table.get(), present);
    plain_ = RELKIND_HAS_STORAGE(table->rd_rel->relkind) && !table->rd_rel->relhassubclass &&
             !pg::under_row_security(table.get());
    if (plain_ && (RelationIsPermanent(table.get()) || !RecoveryInProgress()))
        find_indexes(table.get());
}

void Model::find_indexes(Relation table) {
    const List* all = pg::call(RelationGetIndexList, table);
    for (int i = 0; i < list_length(all); ++i) {
        const pg::OpenRelation index(list_nth_oid(all, i));
        if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indisvalid) continue;
        if (index->rd_index->indkey.values[0] == attributes_[attribute::token] &&
            index->rd_opfamily[0] == TEXT_BTREE_FAM_OID &&
            index::covers_table(table, index.get())) {
            token_index_ = RelationGetRelid(index.get());
            const bool bytewise =
                pg::call(get_collation_isdeterministic, index->rd_indcollation[0]);
            next_review_ = bytewise ? kFewLookups : UINT64_MAX;
        } else if (lists_described_rows(index.get(), attributes_[attribute::about])) {
            about_index_ = RelationGetRelid(index.get());
        }
    }
}

// The cache cannot spill as a hash join can, so it may take maintenance_work_mem if that is more.
std::size_t Model::spare_bytes() const {
    const std::size_t all = std::max(get_hash_memory_limit(), maintenance_work_mem * kKiB);
    return all - std::min(all, directory_ ? directory_->bytes() : 0);
}

void Model::count_lookup() {
    if (++lookups_ < next_review_) return;
    const pg::OpenRelation table(oid_);
    BlockNumber pages = 0;
    double rows = 0;
    double all_visible = 0;
    pg::call(estimate_rel_size, table.get(), nullptr, &pages, &rows, &all_visible);
    next_review_ = static_cast<std::uint64_t>(rows / kRowsPerLookup);
    if (lookups_ < next_review_) return;
    next_review_ = UINT64_MAX;
    directory_ = Directory::read(table.get(), attributes_[attribute::token], rows, spare_bytes());
}

Model::Values Model::values_in(TupleTableSlot* slot) const {
    pg::call(slot_getallattrs, slot);
    Values values;
    for (std::size_t i = 0; const AttrNumber number : attributes_) {
        if (number != 0 && !slot->tts_isnull[number - 1]) values[i] = slot->tts_values[number - 1];
        ++i;
    }
    return values;
}

void Model::scan_index(Oid index, pg::Value token, const Visit& visit) const {
    IndexScan scan(oid_, index, token);
    while (TupleTableSlot* slot = scan.next()) {
        visit_token_row(values_in(slot), visit);
        if (token) return;
    }
}

// Skips a row whose token, column or vector is NULL.
void Model::visit_token_row(const Values& values, const Visit& visit) const {
    const int format = DatumGetInt16(values[attribute::format].value_or(0));
    if (format < kOldestFormat || format > kFormat) {
        throw Error(sqlstate::feature_not_supported,
                    {.message = concat("model ", name_, " has format ", format,
                                       ", but this version of quarry reads formats ", kOldestFormat,
                                       " to ", kFormat),
                     .hint = "Upgrade quarry, or drop the model and make it again."});
    }
    if (values[attribute::token] && values[attribute::column_name] && values[attribute::vector]) {
        visit(values);
    }
}

// Only a real query can apply policies, or read a view.
void Model::select(Oid index, const char* condition, pg::Value token, const Visit& visit) const {
    if (OidIsValid(index)) return scan_index(index, token, visit);
    std::string sql;
    for (std::size_t i = 0; i < kAttributes.size(); ++i) {
        sql += i == 0 ? "SELECT " : ", ";
        sql += attributes_[i] != 0 ? kAttributes[i].name : "NULL";
    }
    sql += " FROM " + pg::qualified_name(schema_, own_name_.c_str()) + " WHERE " + condition;
    query(sql, token, [&](std::span<const pg::Value> row) {
        Values values;
        std::ranges::copy(row, values.begin());
        visit_token_row(values, visit);
    });
}

TokenPtr Model::fetch(std::string_view token) {
    TokenPtr found;
    const Visit keep = [&](const Values& values) {
        const std::string_view text = pg::detoasted_bytes(values[attribute::token].value_or(0));
        const pg::Value value = values[attribute::value];
        const pg::Value commonality = values[attribute::commonality];
        try {
            const Vector vector = pg::real_vector(values[attribute::vector].value_or(0));
            found = std::make_shared<const Token>(
                Token{std::string(text),
                      std::string(pg::detoasted_bytes(values[attribute::column_name].value_or(0))),
                      DatumGetInt64(values[attribute::count].value_or(0)),
                      value && pg::detoasted_bytes(*value) == text,
                      {vector.begin(), vector.end()},
                      commonality ? std::optional(DatumGetFloat8(*commonality)) : std::nullopt});
        } catch (Error& error) {
            error.set_detail(concat("Row (token)=(", pg::clipped(text), ") of ", name_, "."));
            throw;
        }
    };
    count_lookup();
    if (!directory_) {
        select(token_index_, "token OPERATOR(pg_catalog.=) $1 LIMIT 1", pg::text_datum(token),
               keep);
        return found;
    }
    const pg::OpenRelation table(oid_);
    const Slot slot(table.get());
    if (directory_->fetch(table.get(), token, slot.get()))
        visit_token_row(values_in(slot.get()), keep);
    return found;
}

void Model::refuse_damage(const std::string& part) const {
    throw Error(sqlstate::data_exception,
                {.message = concat("what model ", name_, " says about ", part, " is damaged"),
                 .hint = "Drop the model and make it again."});
}

// Calls read(column, values) for each row that describes its column. `read` throws
// std::invalid_argument for a description that is damaged.
template <typename Read>
void Model::read_descriptions(const Read& read) const {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);

    select(about_index_, "about IS NOT NULL", std::nullopt, [&](const Values& values) {
        const std::string name(pg::detoasted_bytes(values[attribute::column_name].value_or(0)));
        try {
            read(name, values);
        } catch (const std::invalid_argument&) {
            refuse_damage(concat("its column ", pg::excerpt(name)));
        }
    });
}

std::span<const ModelColumn> Model::columns() {
    if (columns_) return *columns_;
    std::vector<ModelColumn> columns;
    read_descriptions([&](const std::string& name, const Values& values) {
        format_ = DatumGetInt16(values[attribute::format].value_or(0));
        columns.push_back(ModelColumn::from_json(name, values[attribute::about].value_or(0)));
    });
    std::ranges::sort(columns, {}, &ModelColumn::name);
    return columns_.emplace(std::move(columns));
}

const ModelColumn* Model::column(std::string_view name) {
    const std::span<const ModelColumn> all = columns();
    const auto found = std::ranges::find(all, name, &ModelColumn::name);
    return found == all.end() ? nullptr : &*found;
}

const TableProfile* Model::profile(const std::string& table) {
    const std::span<const ModelColumn> all = columns();
    if (format_ < kFormat || all.empty() || all.front().kind == Kind::imported) return nullptr;
    if (std::ranges::count(attributes_, 0) > 0) {
        throw Error(
            sqlstate::object_not_in_prerequisite_state,
            {.message = concat("model ", name_, " lacks some columns of its format"),
             .hint = "A copy or a view of a model needs commonality, postings and profile too."});
    }
    if (!profiles_) {
        Profiles profiles;
        read_descriptions([&](const std::string& name, const Values& values) {
            const ModelColumn* own = column(name);
            const pg::Value json = values[attribute::profile];
            if (own != nullptr && json) read_profile(*json, all, own - all.data(), profiles);
        });
        for (const auto& [name, own] : profiles) {
            if (!own.is_sound()) refuse_damage("its rows");
        }
        profiles_ = std::move(profiles);
    }
    const auto found = profiles_->find(table);
    return found == profiles_->end() ? nullptr : &found->second;
}

void Model::require_profiles(const char* function) {
    profile("");
    if (profiles_ && !profiles_->empty()) return;
    const bool imported = !columns().empty() && columns().front().kind == Kind::imported;
    throw Error(
        sqlstate::object_not_in_prerequisite_state,
        {concat("quarry.", function, " needs to know the rows of model ", name_),
         imported ? "It was imported, and has none."
         : format_ == kOldestFormat
             ? "It has format 1, which does not describe them."
             : "The rows whose \"profile\" describes them were deleted, or are hidden by a policy.",
         imported ? "" : "Train it again, with replace => true."});
}

void Model::scan(const std::optional<std::string>& column,
                 const std::function<void(const Listed&)>& visit) const {
    Postings postings;
    select(InvalidOid, column ? "column_name OPERATOR(pg_catalog.=) $1" : "true",
           column ? pg::Value(pg::text_datum(*column)) : std::nullopt, [&](const Values& values) {
               const auto text = [&](std::size_t position) {
                   return pg::detoasted_bytes(values[position].value_or(0));
               };
               // A token that was inserted by hand is in no row.
               if (!postings.read(values[attribute::postings] ? text(attribute::postings)
                                                              : pg::field_of('\0')))
                   refuse_damage(concat("its token ", pg::excerpt(text(attribute::token))));
               visit({text(attribute::token), text(attribute::column_name),
                      DatumGetInt64(values[attribute::count].value_or(0)),
                      values[attribute::about].has_value(), postings,
                      values[attribute::vector].value_or(0)});
           });
}

void Model::sample(std::span<const std::string> texts,
                   const std::function<void(std::string_view)>& visit) const {
    const std::string from = "(SELECT token FROM " + pg::qualified_name(schema_, own_name_.c_str());
    const auto take = [&](std::span<const pg::Value> row) {
        if (const pg::Value token = row[0]) visit(pg::detoasted_bytes(*token));
    };
    query(from + " LIMIT 100000)", std::nullopt, take);
    for (const std::string& text : texts) {
        query(concat(from,
                     " WHERE token OPERATOR(pg_catalog.>) $1 ORDER BY token LIMIT 200) UNION ALL ",
                     from, " WHERE token OPERATOR(pg_catalog.<) $1 ORDER BY token DESC LIMIT 200)"),
              pg::text_datum(text), take);
    }
}

}  // namespace quarry::cognitive
