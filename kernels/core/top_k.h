// The k best rows seen so far, in the order that SQL would give them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quarry {

// A total order on rows: by distance with NaN last, as float8 sorts, then by id.
struct Rank {
    double distance = 0;
    std::uint64_t id = 0;

    friend bool operator<(const Rank& a, const Rank& b) {
        if (a.distance < b.distance) return true;
        if (b.distance < a.distance) return false;
        if (std::isnan(a.distance) != std::isnan(b.distance)) return std::isnan(b.distance);
        return a.id < b.id;
    }
};

struct Hit {
    Rank rank;
    std::string payload;
};

class TopK {
public:
    // Only rows that rank after `after` count, which is how a scan resumes; and only those that
    // are within `max_distance`, which NaN is not unless `keeps_nan`.
    TopK(std::size_t k, std::optional<Rank> after, std::optional<double> max_distance = {},
         bool keeps_nan = false)
        : k_(k), after_(after), keeps_nan_(keeps_nan) {
        if (max_distance) until_ = Rank{*max_distance, UINT64_MAX};
        // Here, and not later on threads that would queue for the allocator.
        heap_.reserve(std::min<std::size_t>(k, 256));
    }

    const std::optional<Rank>& after() const { return after_; }

    // The rank for a number to beat, if there is one yet.
    std::optional<Rank> worst() const {
        if (heap_.empty() || heap_.size() < k_ || (until_ && *until_ < heap_.front().rank))
            return until_;
        return heap_.front().rank;
    }

    bool is_too_far(Rank rank) const {
        if (until_ && *until_ < rank && !(keeps_nan_ && std::isnan(rank.distance))) return true;
        return heap_.size() == k_ && (k_ == 0 || !(rank < heap_.front().rank));
    }
    bool wants(Rank rank) const { return (!after_ || *after_ < rank) && !is_too_far(rank); }

    // Requires wants(rank).
    void add(Rank rank, std::string_view payload) {
        if (heap_.size() == k_) {
            std::ranges::pop_heap(heap_, by_rank);
            long_payload_bytes_ -= long_bytes(heap_.back().payload);
            heap_.pop_back();
        } else if (heap_.size() == heap_.capacity()) {
            heap_.reserve(std::min(k_, 2 * heap_.size()));
        }
        heap_.push_back({rank, std::string(payload)});
        long_payload_bytes_ += long_bytes(payload);
        std::ranges::push_heap(heap_, by_rank);
    }

    // Of the payloads that do not fit inside a Hit.
    std::size_t long_payload_bytes() const { return long_payload_bytes_; }

    // Ends the search: nothing may be added after it.
    void sort() { std::ranges::sort_heap(heap_, by_rank); }

    // Best first, once sorted.
    std::span<const Hit> hits() const { return heap_; }

private:
    static constexpr auto by_rank = [](const Hit& a, const Hit& b) { return a.rank < b.rank; };

    static std::size_t long_bytes(std::string_view payload) {
        return payload.size() > std::string().capacity() ? payload.size() : 0;
    }

    std::size_t k_;
    std::optional<Rank> after_;
    bool keeps_nan_;
    std::optional<Rank> until_;
    std::vector<Hit> heap_;
    std::size_t long_payload_bytes_ = 0;
};

}  // namespace quarry
