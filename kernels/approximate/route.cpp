#include "kernels/approximate/route.h"

#include <algorithm>

#include "kernels/approximate/select.h"

namespace quarry::approximate {

void Route::start(const Point& query, const std::vector<bool>& absent) {
    query_ = &query;
    absent_ = absent;
    opened_ = sorted_ = read_ = 0;
    stops_.clear();
    order_.clear();
    stops_.reserve(4 * kMinListsInView);
    order_.reserve(4 * kMinListsInView);
    model_.rank_groups(query, curvature_, SIZE_MAX, groups_);
    open_groups(curvature_ == 0 ? groups_.size() : model_.open_groups, kMinListsInView);
    look_ahead();
    const std::size_t count = std::min(stops_.size(), kListsForRadius);
    radius_ = 0;
    for (std::size_t i = 0; i < count; ++i)
        radius_ += model_.radii[stop_at(i).list - 1] / static_cast<float>(count);
}

// Until at least so many groups are open, and so many lists in view.
void Route::open_groups(std::size_t count, std::size_t lists) {
    for (; opened_ < groups_.size() && (opened_ < count || stops_.size() < lists); ++opened_) {
        const Centroids::Range members = model_.members(groups_[opened_].second);
        keys_.resize(members.count);
        model_.centroids.keys(*query_, curvature_, members, keys_.data());
        for (std::size_t i = 0; i < members.count; ++i) {
            const auto list = static_cast<std::uint32_t>(members.first + i);
            if (!absent_.empty() && absent_[list]) continue;
            const float hope = optimism(curvature_, model_.spread, model_.radii[list]);
            order_.push_back(std::uint64_t{search::ordered(keys_[i] - hope)} << 32 | stops_.size());
            stops_.push_back({list + 1, keys_[i], keys_[i] - hope, 0});
        }
        sorted_ = read_;
    }
}

void Route::look_ahead() {
    const std::size_t wanted = lists_in_view(read_, model_.open_groups);
    if (wanted > stops_.size()) open_groups(0, wanted + wanted / 2);
    if (sorted_ > std::min(ahead_of(read_), stops_.size() - 1)) return;
    const std::size_t end = std::min(stops_.size(), 3 * ahead_of(read_) / 2 + 24);
    sort_least(std::span(order_).subspan(sorted_), end - sorted_);
    sorted_ = end;
}

Route::Stop Route::next() {
    Stop stop = stop_at(read_++);
    stop.reach = reach_of(query_->square(), curvature_, stop.key);
    look_ahead();
    return stop;
}

Progress Route::progress(BestRows best) const {
    const Stop& first = stop_at(0);
    const Stop& next = stop_at(read_);
    return progress_of(
        {read_, radius_, first.rank, reach_of(query_->square(), curvature_, first.key), next.rank,
         reach_of(query_->square(), curvature_, next.key),
         stop_at(std::min(ahead_of(read_), stops_.size() - 1)).rank},
        best);
}

}  // namespace quarry::approximate
