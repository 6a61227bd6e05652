#include "extension/cognitive/writer.h"

#include "extension/cognitive/model.h"
#include "extension/cognitive/sql.h"
#include "extension/pg/json.h"

extern "C" {
#include <access/heapam.h>
#include <access/tableam.h>
#include <access/xact.h>
#include <catalog/namespace.h>
#include <commands/tablecmds.h>
#include <nodes/makefuncs.h>
#include <storage/lmgr.h>
#include <tcop/utility.h>
#include <utils/syscache.h>
#include <utils/varlena.h>
}

namespace quarry::cognitive {
namespace {

// Enough to fill some pages at once.
constexpr std::size_t kBatchRows = 256;
constexpr std::size_t kBatchBytes = 256 * kKiB;

// Rows go straight into the heap, past anything that an INSERT would have to honour.
Attributes require_plain_model(Relation table) {
    const std::optional<Attributes> attributes = attributes_of(table);
    if (!attributes || table->rd_rel->relkind != RELKIND_RELATION) {
        throw Error(
            sqlstate::wrong_object_type,
            {.message = concat(pg::name_of(table), " is not a model, and so is not replaced"),
             .hint = "Choose another name."});
    }
    const TupleConstr* rules = table->rd_att->constr;
    const auto required = [&](std::size_t position) {
        const AttrNumber number = (*attributes)[position];
        return number != 0 && TupleDescAttr(table->rd_att, number - 1)->attnotnull;
    };
    const std::array optional{attribute::value, attribute::about, attribute::commonality,
                              attribute::postings, attribute::profile};
    if (pg::columns_of(table).size() + std::ranges::count(*attributes, 0) > kAttributes.size() ||
        table->trigdesc != nullptr ||
        (rules != nullptr && (rules->num_check > 0 || rules->has_generated_stored)) ||
        std::ranges::any_of(optional, required) || table->rd_rel->relispartition ||
        pg::tables_under(table).size() > 1) {
        throw Error(sqlstate::object_not_in_prerequisite_state,
                    {concat("model ", pg::name_of(table), " cannot be written"),
                     "Columns, constraints, triggers or inheritance have been added to it.",
                     "Drop those, or choose another name."});
    }
    return *attributes;
}

// A table's row type takes its name. An array type or a shell would give way.
bool has_type(Oid schema, const std::string& name) {
    return pg::guard([&] {
        const Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid,
                                         CStringGetDatum(name.c_str()), ObjectIdGetDatum(schema));
        return get_typisdefined(type) && !type_is_array(type);
    });
}

}  // namespace

// The lock lets readers in, but not a second writer, with whom the later, stronger one would
// deadlock.
Destination::Destination(Datum name, bool replace) {
    RangeVar* target = pg::guard([&] {
        PreventCommandIfReadOnly("CREATE TABLE");
        PreventCommandIfParallelMode("CREATE TABLE");
        return makeRangeVarFromNameList(textToQualifiedNameList(DatumGetTextPP(name)));
    });
    name_ = target->relname;
    if (replace) {
        // As CREATE OR REPLACE does, it looks only in the schema that it would create the model in.
        existing_ = pg::guard([&] {
            RangeVar* qualified = makeRangeVar(
                get_namespace_name(RangeVarGetCreationNamespace(target)), target->relname, -1);
            return RangeVarGetRelidExtended(qualified, ShareUpdateExclusiveLock, RVR_MISSING_OK,
                                            RangeVarCallbackOwnsRelation, nullptr);
        });
    }
    if (OidIsValid(existing_)) {
        const pg::OpenRelation table(existing_);
        require_plain_model(table.get());
        Model(existing_).check_format();
        schema_ = RelationGetNamespace(table.get());
    } else {
        Oid namesake = InvalidOid;
        schema_ = pg::call(RangeVarGetAndCheckCreationNamespace, target, NoLock, &namesake);
        if (OidIsValid(namesake)) {
            const bool model = attributes_of(pg::OpenRelation(namesake).get()).has_value();
            throw Error(sqlstate::duplicate_table,
                        {.message = concat("relation ", pg::quoted(name_), " already exists"),
                         .hint = model ? "Pass replace => true to replace that model."
                                       : "Choose another name."});
        }
        if (has_type(schema_, name_)) {
            throw Error(sqlstate::duplicate_object,
                        {.message = concat("type ", pg::quoted(name_), " already exists"),
                         .hint = "Choose another name."});
        }
    }
    sql_name_ = pg::qualified_name(schema_, name_.c_str());
}

Oid Destination::clear() {
    const bool is_new = !OidIsValid(existing_);
    if (is_new) {
        create();
    } else {
        pg::call(LockRelationOid, existing_, AccessExclusiveLock);
        // Its schema may have been renamed since.
        sql_name_ = pg::qualified_name(schema_, pg::call(get_rel_name, existing_));
        pg::run_query("TRUNCATE ONLY " + sql_name_);
        add_missing_columns();
    }
    review_grants(existing_, std::exchange(sources_, {}), is_new);
    return existing_;
}

void Destination::add_missing_columns() {
    const Attributes present = require_plain_model(pg::OpenRelation(existing_).get());
    std::string additions;
    for (std::size_t i = 0; i < present.size(); ++i) {
        if (present[i] == 0)
            additions += concat(", ADD ", kAttributes[i].name, ' ', kAttributes[i].definition);
    }
    if (additions.empty()) return;
    pg::run_query(
        concat("ALTER TABLE ", sql_name_, " ALTER format SET DEFAULT ", kFormat, additions));
}

void Destination::create() {
    const std::string columns = pg::joined(kAttributes, [](const AttributeFacts& own) {
        return concat(own.name, ' ', own.definition);
    });
    sql_name_ = pg::qualified_name(schema_, name_.c_str());
    pg::run_query(concat("CREATE TABLE ", sql_name_, " (", columns, ")"));
    // Postings hardly compress, and trying would slow training down.
    pg::run_query(concat("ALTER TABLE ", sql_name_, " ALTER postings SET STORAGE EXTERNAL"));
    pg::run_query(concat("CREATE INDEX ON ", sql_name_,
                         " USING quarry (vector) INCLUDE (column_name, token);", "CREATE INDEX ON ",
                         sql_name_, " (column_name) WHERE about IS NOT NULL"));
    existing_ = pg::call(get_relname_relid, name_.c_str(), schema_);
}

ModelWriter::ModelWriter(Destination& destination, std::uint64_t tokens, client::Activity& activity)
    : destination_(destination),
      activity_(activity),
      oid_((activity.begin("writing", tokens), destination.clear())),
      relation_(table_.emplace(oid_).get()),
      attributes_(require_plain_model(relation_)),
      bulk_(pg::call(GetBulkInsertState)) {
    slots_.reserve(kBatchRows);
    while (slots_.size() < kBatchRows) {
        slots_.push_back(pg::call(MakeSingleTupleTableSlot, relation_->rd_att, &TTSOpsVirtual));
    }
    const pg::Scratch::Use use(memory_);
    rows_ = CurrentMemoryContext;
}

ModelWriter::~ModelWriter() { close(); }

void ModelWriter::close() {
    pg::release([&] {
        for (TupleTableSlot* slot : slots_) ExecDropSingleTupleTableSlot(slot);
        if (bulk_ != nullptr) FreeBulkInsertState(bulk_);
    });
    slots_.clear();
    bulk_ = nullptr;
    table_.reset();
}

void ModelWriter::begin(ModelColumn column, std::string profile) {
    end_column();
    profile_ = std::move(profile);
    column_ = std::move(column);
    prefix_ = column_.kind == Kind::imported ? "" : prefix_of(column_.name);
}

void ModelWriter::add(const NewToken& token) {
    const auto weight = static_cast<double>(token.count);
    sum_.resize(token.vector.size());
    for (std::size_t i = 0; i < sum_.size(); ++i) sum_[i] += weight * token.vector[i];
    weight_ += weight;

    const bool commoner =
        !commonest_ || token.count > commonest_->count ||
        (token.count == commonest_->count && token.spelling < commonest_->spelling);
    if (!commoner) return write(token, false);
    if (commonest_) write(*commonest_, false);
    commonest_ = token;
}

void ModelWriter::end_column() {
    if (!commonest_) return;
    for (const double sum : sum_) column_.centroid.push_back(static_cast<float>(sum / weight_));
    write(*commonest_, true);
    commonest_.reset();
    sum_.clear();
    weight_ = 0;
}

void ModelWriter::write(const NewToken& own, bool described) {
    const auto& [spelling, count, vector, commonality, postings] = own;
    TupleTableSlot* slot = slots_[filled_++];
    ExecClearTuple(slot);
    std::fill_n(slot->tts_isnull, relation_->rd_att->natts, true);
    const auto set = [&](std::size_t position, Datum value) {
        slot->tts_values[attributes_[position] - 1] = value;
        slot->tts_isnull[attributes_[position] - 1] = false;
    };

    MemoryContext outer = MemoryContextSwitchTo(rows_);
    const std::string token = prefix_ + spelling;
    set(attribute::token, pg::text_datum(token));
    set(attribute::column_name, pg::text_datum(column_.name));
    if (const auto value = prefix_.empty() ? std::string_view(spelling) : value_in(token)) {
        set(attribute::value, pg::text_datum(*value));
    }
    set(attribute::count, pg::bigint_datum(count));
    set(attribute::vector, array_of(vector));
    set(attribute::format, Int16GetDatum(kFormat));
    if (described) set(attribute::about, column_.to_json());
    if (commonality) set(attribute::commonality, Float8GetDatum(*commonality));
    if (!postings.empty()) set(attribute::postings, pg::varlena_of(postings));
    if (described && !profile_.empty())
        set(attribute::profile, pg::JsonText().raw(profile_).jsonb());
    MemoryContextSwitchTo(outer);
    ExecStoreVirtualTuple(slot);

    filled_bytes_ += 2 * token.size() + vector.size() * sizeof(float) + postings.size();
    if (filled_ == kBatchRows || filled_bytes_ >= kBatchBytes) flush();
}

// The table's file is new in this subtransaction, so rows may be frozen, as by COPY FREEZE. Its
// pages are then all-visible, and a snapshot older than the model sees it whole and not empty.
void ModelWriter::flush() {
    pg::guard([&] {
        CHECK_FOR_INTERRUPTS();
        MemoryContext outer = MemoryContextSwitchTo(rows_);
        table_multi_insert(relation_, slots_.data(), static_cast<int>(filled_),
                           GetCurrentCommandId(true), TABLE_INSERT_SKIP_FSM | TABLE_INSERT_FROZEN,
                           bulk_);
        MemoryContextSwitchTo(outer);
        MemoryContextReset(rows_);
    });
    activity_.advance(std::exchange(filled_, 0));
    filled_bytes_ = 0;
}

Oid ModelWriter::finish() {
    end_column();
    if (filled_ > 0) flush();
    pg::call(table_finish_bulk_insert, relation_, TABLE_INSERT_SKIP_FSM | TABLE_INSERT_FROZEN);
    close();
    activity_.begin("indexing", 0);
    pg::run_query("REINDEX TABLE " + destination_.sql_name());
    return oid_;
}

}  // namespace quarry::cognitive
