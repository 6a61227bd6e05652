// Tables with quarry indexes that are searched as one, and the strategy for their conditions:
//
//     rows that pass    strategy
//     many              search, then filter, until that has cost a part of what the next line would
//     some              filter first, then search under a mask
//     few               filter first, then score those rows
//
// The engine makes the mask of the conditions on INCLUDE columns by itself. Estimates only choose
// where to start: a search may change its strategy between any two rounds.
#pragma once

#include <cmath>

#include "extension/pg/relation.h"
#include "extension/search/costs.h"
#include "extension/search/round.h"
#include "extension/search/table_filter.h"
#include "extension/storage/indexed_value.h"

namespace quarry::search {

static_assert(kTableShift == pg::kTidBits);

struct IndexedTable {
    // Rows are fetched into the slot of the conditions' node, if there is one.
    IndexedTable(Relation own_table, pg::OpenRelation own_index, std::uint64_t number,
                 const Conditions& conditions);
    IndexedTable(const IndexedTable&) = delete;
    IndexedTable& operator=(const IndexedTable&) = delete;
    virtual ~IndexedTable() = default;

    Relation table;
    pg::OpenRelation index;
    std::uint64_t id_base;
    index::Reader reader;
    pg::HeapFetcher heap;
    index::IndexedValue value;
    TableFilter filter;

    bool may_skip_heap = false;  // on pages that are all-visible
};

// Two standard deviations more hits than so many rows are expected to take, if a share passes.
inline std::uint64_t hits_for(double rows, double share) {
    share = std::min(share, 1.0);
    return static_cast<std::uint64_t>(
        std::min((rows + 2 * std::sqrt(rows * (1 - share))) / share, 1e18));
}

// If fewer of the rows pass a filter, an exact search under its mask is as fast as an approximate
// one.
inline constexpr double kMinApproximateShare = 0.02;

// The ways that searches have gone, for EXPLAIN.
struct Strategies {
    bool filtered_after = false;
    bool filtered_in_engine = false;
    bool masked = false;
    bool scored_directly = false;
    bool scanned = false;
};

class IndexedTables {
public:
    // They must outlive this, and ascend by their id_base.
    void assign(std::vector<IndexedTable*> tables);
    std::span<IndexedTable* const> tables() const { return tables_; }
    IndexedTable* find(std::uint64_t id) const;  // null for a row of no such table

    // Throws if an index holds vectors of another length.
    void expect_dimensions(std::uint32_t dimensions, Snapshot snapshot);
    void expect_query(Vector query, Snapshot snapshot) {
        if (has_vectors() && !indexes_.front().reader->meta().ragged())
            expect_dimensions(static_cast<std::uint32_t>(query.size()), snapshot);
    }

    bool has_vectors() const { return !indexes_.empty(); }  // of that length
    std::uint64_t rows() const { return rows_; }            // that the indexes have a vector for
    bool is_filtered() const;
    bool has_residual() const;  // conditions that the engine cannot evaluate
    bool can_approximate() const;
    // Of the rows, and of a search's hits, the share that is expected to pass.
    double passing_share() const;
    double hit_share() const;
    double estimated_share() const;  // the planner's, whatever has been learnt since
    std::optional<std::uint64_t> known_rows() const;  // that may pass, if every table knows

    struct Load {
        double queries;
        double k;
        Costs costs;
    };
    double search_cost(const Load& load) const;

    // The hits that a first round should ask for, to find so many rows.
    std::uint64_t first_hits(double rows) const;

    // Filters first, as far as that is expected to pay. A search costs less if its pass is shared.
    void begin(const Load& load, bool has_own_pass = true);
    // Counts a hit that was fetched in vain: its row is dead, or fails a condition.
    void reject() { ++rejected_; }
    // Goes on to filter first if so many more hits are expected to be rejected, in at least one
    // more round. Returns whether it did.
    bool adapt(const Load& load, double rejections);

    bool scores_directly(const Load& load) const;

    // The result lasts until the next call. Unfiltered sources have all the rows.
    Sources sources(const Load& load);
    Sources unfiltered_sources();
    // Of the conditions that the engine evaluates, whatever else is known. Null if there are none.
    FilterPtr pushed_filter();

    // Call it right after a round of those sources. For each hit: whether its payload will do.
    std::vector<bool> review(const Hits& hits, const client::JobRecord& record);

    Strategies& strategies() { return strategies_; }

private:
    double length() const;
    double narrowing_cost() const;
    void narrow();
    void score_rows(Scorer& scorer);

    std::vector<IndexedTable*> tables_;
    std::vector<IndexSource> indexes_;
    std::uint64_t rows_ = 0;
    double values_ = 0;
    std::uint64_t rejected_ = 0;
    bool direct_ = false;  // the last sources
    std::uint64_t uncached_rows_ = 0;
    Strategies strategies_;
};

}  // namespace quarry::search
