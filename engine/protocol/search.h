// What a backend says to open the jobs of this feature, and what it gets back.
#pragma once

#include <cstdint>

#include "engine/protocol/wire.h"
#include "kernels/search/ranking.h"

namespace quarry::search {

// Arguments: SearchArguments. Result: Hits.
inline constexpr const char* kSearchJob = "search";
inline constexpr const char* kTensorSearchJob = "tensor search";

// NOLINTNEXTLINE(misc-no-recursion): as deep as the condition, which the backend limits
inline void put_condition(protocol::Writer& out, const Condition& condition) {
    out.put(condition.kind).put(condition.column).put(condition.passes_null);
    out.put(condition.edges.size()).put(condition.parts.size());
    for (const std::string& edge : condition.edges) out.put_text(edge);
    for (const Condition& part : condition.parts) put_condition(out, part);
}

// NOLINTNEXTLINE(misc-no-recursion): likewise
inline Condition get_condition(protocol::Message& in) {
    Condition condition{.kind = in.get<Condition::Kind>()};
    condition.column = in.get<ColumnId>();
    condition.passes_null = in.get<bool>();
    const auto edges = in.get<std::size_t>();
    const auto parts = in.get<std::size_t>();
    while (condition.edges.size() < edges) condition.edges.emplace_back(in.get_text());
    while (condition.parts.size() < parts) condition.parts.push_back(get_condition(in));
    return condition;
}

inline void put_filter(protocol::Writer& out, const FilterPtr& filter) {
    out.put(filter ? filter->tables.size() : 0);
    if (!filter) return;
    for (const auto& [number, table] : filter->tables) {
        put_condition(out.put(number), table.condition);
        out.put(table.ids != nullptr);
        if (table.ids) out.put(table.ids->stride_bits()).put_array(table.ids->words());
    }
}

// Every row of a table will be looked up in its ids, so these become a bitmap if that is small.
inline FilterPtr get_filter(protocol::Message& in) {
    constexpr std::size_t kMaxBitmapBytes = 8 * kMiB;
    const auto tables = in.get<std::size_t>();
    auto filter = tables > 0 ? std::make_shared<Filter>() : nullptr;
    for (std::size_t i = 0; i < tables; ++i) {
        Filter::Table& table = filter->tables[in.get<std::uint64_t>()];
        table.condition = get_condition(in);
        if (!in.get<bool>()) continue;
        const auto stride_bits = in.get<unsigned>();
        IdSet ids(in.get_array<std::uint64_t>(), stride_bits);
        ids.make_dense(kMaxBitmapBytes / tables);
        table.ids = std::make_shared<IdSet>(std::move(ids));
    }
    return filter;
}

// The spans point into the message that they were read from.
struct SearchArguments {
    Spec spec;
    std::span<const Rank> after;  // the ranks to resume after, if any
    QueryList queries;

    static SearchArguments get(protocol::Message& message) {
        SearchArguments arguments{message.get<Spec>(), message.get_array<Rank>(), {}};
        std::vector<FilterPtr> distinct(message.get<std::size_t>());
        for (FilterPtr& filter : distinct) filter = get_filter(message);
        for (const std::uint32_t place : message.get_array<std::uint32_t>())
            arguments.queries.filters.push_back(distinct.at(place));
        arguments.queries.max_distances = message.get_array<double>();
        arguments.queries.ends = message.get_array<std::size_t>();
        arguments.queries.values = message.get_array<float>();
        return arguments;
    }

    // Lent queries must end the frame.
    enum class Queries : std::uint8_t { lent, copied };
    void put(protocol::Writer& out, Queries how = Queries::lent) const {
        const DistinctFilters distinct(queries.filters);
        out.put(spec).put_array(after).put(distinct.filters.size());
        for (const FilterPtr& filter : distinct.filters) put_filter(out, filter);
        out.put_array<std::uint32_t>(distinct.places)
            .put_array(queries.max_distances)
            .put_array(queries.ends);
        if (how == Queries::lent) return out.lend_array(queries.values);
        out.put_array(queries.values);
    }
};

// The hits of a batch in three flat arrays, each query's nearest first.
class Hits {
public:
    Hits() = default;

    Hits(Ranking& ranking, Executor& executor) {
        ranking.sort(executor);
        std::size_t total = 0;
        for (std::size_t query = 0; query < ranking.size(); ++query) {
            total += ranking.best(query).hits().size();
        }
        hits_.reserve(total);
        payloads_.reserve(total * sizeof(Rank));
        for (std::size_t query = 0; query < ranking.size(); ++query) {
            for (const Hit& hit : ranking.best(query).hits()) {
                payloads_ += hit.payload;
                hits_.push_back({hit.rank, payloads_.size()});
            }
            starts_.push_back(hits_.size());
        }
    }

    explicit Hits(protocol::Message& message) : starts_(message.get_vector<std::size_t>()) {
        append(hits_, message.get_array<Packed>());
        payloads_ = message.get_text();
    }

    void put(protocol::Writer& out) const {
        out.put_array<std::size_t>(starts_).put_array<Packed>(hits_).put_text(payloads_);
    }

    // Adds a query, with the first k of another's hits that pass a filter.
    struct Choice {
        std::size_t k = SIZE_MAX;
        const Filter* filter = nullptr;
    };
    void add_query(const Hits& from, std::size_t query, const Choice& choice) {
        for (std::size_t hit = from.begin(query);
             hit < from.end(query) && hits_.size() - starts_.back() < choice.k; ++hit) {
            if (choice.filter != nullptr &&
                !choice.filter->admits(from.rank(hit).id, from.payload(hit)))
                continue;
            payloads_ += from.payload(hit);
            hits_.push_back({from.rank(hit), payloads_.size()});
        }
        starts_.push_back(hits_.size());
    }

    std::size_t queries() const { return starts_.size() - 1; }
    std::size_t count(std::size_t query) const { return end(query) - begin(query); }

    // Hits are numbered through the whole batch.
    std::size_t size() const { return hits_.size(); }
    std::size_t begin(std::size_t query) const { return starts_[query]; }
    std::size_t end(std::size_t query) const { return starts_[query + 1]; }

    const Rank& rank(std::size_t hit) const { return hits_[hit].rank; }
    std::string_view payload(std::size_t hit) const {
        const std::size_t begin = hit == 0 ? 0 : hits_[hit - 1].payload_end;
        return std::string_view(payloads_).substr(begin, hits_[hit].payload_end - begin);
    }

private:
    struct Packed {
        Rank rank;
        std::size_t payload_end;
    };

    std::vector<std::size_t> starts_{0};
    BigVector<Packed> hits_;
    std::string payloads_;
};

// Arguments: Warming. No result.
inline constexpr const char* kWarmJob = "warm";
inline constexpr const char* kTensorWarmJob = "tensor warm";

struct Warming {
    Metric metric;
    bool for_batches;  // the copy that joins read on a GPU, if it fits beside the other
};

}  // namespace quarry::search
