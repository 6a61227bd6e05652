// The rounds of one plan node's searches. Those of a nested loop's inner side can be run ahead of
// time, for many outer rows in one pass.
#pragma once

#include <unordered_map>

#include "extension/search/indexed_tables.h"

namespace quarry::search {

// What a function's value is to the index's distance d.
enum class Form : std::uint8_t {
    distance,
    negated,    // -d
    similarity  // 1 - d, but for rounding
};

enum class Accuracy : std::uint8_t {
    exact,
    page,      // approximate, for a LIMIT that takes the rows as they come
    ascending  // approximate, for nodes that rely on their order
};

struct ScanRequest {
    std::vector<float> query;  // empty for NULL, from which every distance is NULL
    Metric metric = Metric::cosine;
    Form form = Form::distance;
    bool is_ordered = true;
    NanOrder nans = NanOrder::last;
    enum class Nulls : std::uint8_t { none, first, last } nulls = Nulls::last;
    std::optional<double> max_distance;

    Accuracy accuracy = Accuracy::exact;
    std::uint64_t offset = 0;
    std::optional<std::uint64_t> count;

    // The values of the parameters that decide which rows pass. Nothing if they do not.
    std::optional<std::string> signature;

    double wanted() const {
        return static_cast<double>(offset) + static_cast<double>(count.value_or(0));
    }
};

// One query's part of a round.
struct Slice {
    struct Whole {
        Hits hits;
        std::vector<bool> all_visible;  // see IndexedTables::review
        Spec spec;
    };
    std::shared_ptr<const Whole> whole;
    std::size_t next = 0;
    std::size_t end = 0;
    bool is_last = false;  // no row ranks after these
};

class Searcher {
public:
    IndexedTables tables;
    client::JobRecord record;
    std::uint64_t rounds = 0;

    // The sizes of the approximate searches that the rows come from, as far as they are needed.
    // They depend on neither LIMIT nor OFFSET.
    std::span<const std::uint32_t> tiers(const ScanRequest& request) const;
    Slice search_tier(const ScanRequest& request, std::uint32_t size);

    // Exact rounds. The first has a size for what is left of the LIMIT.
    std::optional<Slice> prefetched(const ScanRequest& request) const { return lookup(request, 0); }
    std::uint32_t first_size(const ScanRequest& request, double wanted) const;
    std::uint32_t next_size(const ScanRequest& request, std::uint32_t size) const;
    Slice search(const ScanRequest& request, std::uint32_t size, const std::optional<Rank>& after);

    // `bind` sets the tables and their parameters for one of so many requests, and returns it.
    // Returns how many it has dealt with.
    using Bind = std::function<std::optional<ScanRequest>(std::size_t)>;
    std::size_t prefetch(std::size_t count, const Bind& bind, bool tables_vary);

private:
    struct Pending {
        std::size_t number;
        ScanRequest request;
        FilterPtr filter;  // if it shares a pass with requests that have others
    };
    using Batch = std::span<Pending* const>;

    Spec spec_for(const ScanRequest& request, std::uint32_t size) const;
    approximate::Effort tier_effort() const;
    std::optional<Slice> lookup(const ScanRequest& request, std::uint32_t tier) const;
    std::shared_ptr<const Slice::Whole> run(const Round& round, const Sources& sources);
    std::vector<Pending*> run_ahead(Batch batch, Spec spec, bool is_tier, const Sources& sources);
    void prefetch_exactly(Batch batch, const Sources& sources);
    void prefetch_by_filter(std::span<Pending*> rest, const Bind& bind, bool tables_vary);
    bool prefetch_tiers(Batch batch, const Bind& bind);

    std::unordered_map<std::string, Slice> prefetched_;
};

}  // namespace quarry::search
