// Finds the rows that are to be rejected: those whose key is taken, or that break a known rule.
#pragma once

#include "extension/populate/index_summary.h"
#include "extension/populate/partition_router.h"
#include "extension/populate/references.h"

struct bloom_filter;
struct IndexScanDescData;
struct ScanKeyData;

namespace quarry::populate {

// Why a row cannot be written.
struct Refusal {
    const char* sqlstate;
    std::string constraint;  // empty for partition bounds
    bool of_partial_key = false;
};

class RejectionFilter {
public:
    struct Probing {
        bool wanted;
        Columns fresh;  // whose values lie beyond all that the table has
        std::int64_t rows;
        std::int64_t existing;
    };
    // What it prepares lives in the current memory context.
    RejectionFilter(const Target& target, const Keys& keys, const Probing& probing);
    RejectionFilter(const RejectionFilter&) = delete;
    RejectionFilter& operator=(const RejectionFilter&) = delete;
    ~RejectionFilter();

    // Whether it judges each row by that row alone.
    bool is_stateless() const { return picked_.empty() && leaves_.empty(); }

    // The columns that it reads.
    const Columns& columns() const { return columns_; }

    // These raise PostgreSQL's errors. The second asks the keys that have a closing reference.
    const Refusal* refusal(Row row);
    const Refusal* closing_refusal(Row row);

private:
    struct Probe {
        Refusal refusal;
        pg::OpenRelation index;
        bool closing;
        IndexInfo* info = nullptr;
        ScanKeyData* keys = nullptr;
        IndexScanDescData* scan = nullptr;
        bool asks_predicate = false;  // only if its columns are known
        ExprState* predicate = nullptr;
        IndexSummary summary = {};
    };

    // The keys of the new rows that an index picks, where digits cannot keep them apart. A false
    // match only costs a row.
    struct Picked {
        Probe probe;
        bloom_filter* keys = nullptr;
        std::array<std::uint64_t, INDEX_MAX_KEYS> last = {};
        bool last_counts = false;

        unsigned char* bytes() { return reinterpret_cast<unsigned char*>(last.data()); }
        std::size_t size() const { return probe.info->ii_NumIndexKeyAttrs * sizeof last[0]; }
    };

    // A table or a partition, and a row in its layout.
    struct Leaf {
        pg::OpenRelation table;
        std::vector<AttrNumber> numbers;  // of columns_
        TupleTableSlot* row = nullptr;
        TupleTableSlot* found = nullptr;
        std::unique_ptr<PartitionRouter> router = nullptr;
        std::vector<Probe> probes = {};
    };

    void add_probes(Leaf& leaf, const Target& target, const Keys& keys, const Columns& fresh);
    void add_picked(const Target& target, const Keys& keys);
    bool form_key(const Probe& probe, const Leaf& leaf, Datum* values, bool* nulls) const;
    bool repeats(Picked& picked) const;
    void prepare(Leaf& leaf, const Target& target);
    void prepare(Probe& probe, Relation table);
    void store(Row row, const Leaf& leaf) const;
    bool is_taken(const Probe& probe, const Leaf& leaf) const;
    const Refusal* probe(Row row, const Leaf& leaf, bool closing);
    const Refusal* probe(Row row, bool closing);

    EState* state_;
    Snapshot snapshot_ = nullptr;
    Columns columns_;
    std::vector<std::pair<Refusal, ExprState*>> checks_;
    std::optional<Leaf> root_;
    std::vector<Picked> picked_;
    std::map<Oid, Leaf> leaves_;
    // The partitioned tables above them, if a row's partition is known.
    std::map<Oid, Leaf> parents_;
    Oid target_;
};

}  // namespace quarry::populate
