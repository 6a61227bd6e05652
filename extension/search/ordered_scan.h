// The visible rows of some tables that pass their conditions, in the order of their distance from a
// query. Between calls it holds nothing in the engine, so an idle cursor is in nobody's way.
#pragma once

#include <deque>
#include <queue>
#include <unordered_set>

#include "extension/search/searcher.h"
#include "extension/storage/pgvector.h"

namespace quarry::search {

// The methods are about the row in the fetcher's slot.
struct ScannedTable : IndexedTable {
    using IndexedTable::IndexedTable;

    // Frees what the last row's expressions took.
    virtual void begin_row() = 0;
    // The query's own function of the row. Nothing for NULL.
    virtual std::optional<double> measure() = 0;
    // Makes that known to its expressions. The first also tests the bounds on it.
    virtual bool is_within_bounds(std::optional<double> value) = 0;
    virtual void set_value(std::optional<double> value) = 0;
    // Fills the slot from the INCLUDE columns.
    void restore(std::string_view payload);

    std::uint64_t entry_id = 0;  // of the row that the scan has returned
    std::uint64_t rejections = 0;
    List* bounds = NIL;
    bool shows_value = true;  // whether the scan puts it out
};

// What the function of a row can be at best, if the index puts it at some distance or farther.
class BestValue {
public:
    BestValue(const ScanRequest& request, std::span<IndexedTable* const> tables);

    // Whether that is its value, and in the index's order.
    bool is_exact(Form form) const { return !bound_ && form != Form::similarity; }
    double at(double distance, Form form) const;

private:
    Metric metric_;
    std::optional<index::OperatorBound> bound_;
};

// An approximate scan puts all rows in one sequence that depends on neither LIMIT nor OFFSET: what
// a search for the first tier finds, then what each larger search adds, and last all other rows in
// their exact order. A page is a slice of that, sorted. So pages never overlap, and none comes back
// short. Where the rows must ascend throughout, those that come too late for that are left out.
class OrderedScan {
public:
    // The searcher's tables are ScannedTables.
    OrderedScan(Searcher& searcher, ScanRequest request);

    // The table that has the row in its slot. Null at the end.
    ScannedTable* next();

private:
    struct Found {
        Rank rank;  // by the function's own value
        std::optional<double> value;
        std::optional<std::string> payload;  // if the heap need not be read
    };
    struct Farther {
        bool operator()(const Found& a, const Found& b) const { return b.rank < a.rank; }
    };

    ScannedTable& table_of(std::uint64_t id) const;
    double place_of(double value) const;
    bool admit(std::uint64_t id);
    std::optional<Found> examine(Slice& slice);
    void load(const Found& row);

    std::optional<Found> next_row();
    std::optional<Found> next_null();
    std::optional<Found> next_number();
    std::optional<Found> next_exact();
    std::optional<Found> next_scanned();
    void gather_page();
    void gather_ascending();
    void begin_filtering();
    void search_round();
    bool scan_instead();

    Searcher& searcher_;
    IndexedTables& tables_;
    ScanRequest request_;
    BestValue best_;
    enum class Phase : std::uint8_t { leading_nulls, tiers, numbers, trailing_nulls } phase_{};
    std::optional<std::uint64_t> in_slot_;
    std::unordered_set<std::uint64_t> seen_;  // by the tiers, or by a search that a scan may end

    // Of an approximate scan.
    std::uint64_t to_skip_;
    std::uint64_t to_take_;
    std::deque<Found> skipped_;  // the tiers' rows before the page, and those in it
    std::deque<Found> taken_;
    std::optional<Found> exact_;  // the next to merge with those
    std::optional<Rank> floor_;

    // Of exact rounds.
    bool has_begun_filtering_ = false;
    Slice slice_;
    std::optional<Rank> after_;
    std::priority_queue<Found, std::vector<Found>, Farther> measured_;
    double examined_ = 0;
    double passed_ = 0;

    // Of NULLs, and of the rows that a sequential scan found.
    std::size_t table_ = 0;
    std::uint32_t segment_ = 0;
    std::vector<std::uint64_t> nulls_;
    std::vector<std::shared_ptr<const IdSet>> scanned_;
    std::uint64_t next_id_ = 0;
};

}  // namespace quarry::search
