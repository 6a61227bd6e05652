// Creates or replaces the table of a model.
#pragma once

#include "extension/client/activity.h"
#include "extension/cognitive/columns.h"
#include "extension/cognitive/format.h"
#include "extension/cognitive/grants.h"
#include "extension/pg/memory.h"
#include "kernels/vector/distance.h"

struct BulkInsertStateData;
struct TupleTableSlot;

namespace quarry::cognitive {

// Where a model will go. Whatever would keep it from there is refused now, before any long work.
class Destination {
public:
    Destination(Datum name, bool replace);

    // Call it before clear(), which keeps the model from roles that may not read its sources.
    void add_source(SourceColumns source) { sources_.push_back(std::move(source)); }

    // Returns the table, empty. A model that is replaced keeps its OID, grants, views and indexes,
    // and can be read until this is called. It may be called again.
    Oid clear();

    const std::string& sql_name() const { return sql_name_; }

private:
    void create();
    void add_missing_columns();

    std::vector<SourceColumns> sources_;
    Oid existing_ = InvalidOid;
    Oid schema_ = InvalidOid;
    std::string name_;
    std::string sql_name_;
};

struct NewToken {
    std::string spelling;
    std::uint64_t count;
    std::vector<float> vector;
    std::optional<double> commonality = std::nullopt;
    std::string postings = {};  // or none
};

class ModelWriter {
public:
    ModelWriter(Destination& destination, std::uint64_t tokens, client::Activity& activity);
    ModelWriter(const ModelWriter&) = delete;
    ModelWriter& operator=(const ModelWriter&) = delete;
    ~ModelWriter();

    // A column's tokens come together, so that a search among them reads few others.
    // `profile` is the text of its jsonb, if it has one.
    void begin(ModelColumn column, std::string profile = {});
    void add(const NewToken& token);

    // Builds the indexes.
    Oid finish();

private:
    void end_column();
    void write(const NewToken& own, bool described);
    void flush();
    void close();

    Destination& destination_;
    client::Activity& activity_;
    Oid oid_;
    std::optional<pg::OpenRelation> table_;
    Relation relation_;
    Attributes attributes_;
    BulkInsertStateData* bulk_ = nullptr;
    std::vector<TupleTableSlot*> slots_;
    std::size_t filled_ = 0;
    std::size_t filled_bytes_ = 0;
    pg::Scratch memory_;
    MemoryContext rows_ = nullptr;

    ModelColumn column_;
    std::string profile_;
    std::string prefix_;
    std::vector<double> sum_;
    double weight_ = 0;
    std::optional<NewToken> commonest_;  // written last, when the centroid is known
};

}  // namespace quarry::cognitive
