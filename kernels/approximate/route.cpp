#include "kernels/approximate/route.h"

#include <algorithm>

#include "kernels/approximate/select.h"

namespace quarry::approximate {
namespace {

// So many times the lists that have been read are always in view.
constexpr std::size_t kHorizon = 8;
constexpr std::size_t kMinInView = 256;

// Under the inner product a list ranks by the key that its best rows are likely to have.
constexpr float kOptimism = 3;

constexpr std::size_t kListsForRadius = 8;
constexpr float kTiny = 0x1p-40F;

// The place of the list that tells how steeply the route goes on.
constexpr std::size_t ahead_of(std::size_t read) { return 4 * read + 4; }

}  // namespace

void Route::start(const Point& query, const std::vector<bool>& absent) {
    query_ = &query;
    absent_ = absent;
    opened_ = sorted_ = read_ = 0;
    stops_.clear();
    order_.clear();
    stops_.reserve(4 * kMinInView);
    order_.reserve(4 * kMinInView);
    model_.rank_groups(query, curvature_, SIZE_MAX, groups_);
    open_groups(curvature_ == 0 ? groups_.size() : model_.open_groups, kMinInView);
    look_ahead();
    const std::size_t count = std::min(stops_.size(), kListsForRadius);
    radius_ = kTiny;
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
            const float hope = curvature_ == 0 ? kOptimism * model_.spread * model_.radii[list] : 0;
            order_.push_back(std::uint64_t{search::ordered(keys_[i] - hope)} << 32 | stops_.size());
            stops_.push_back({list + 1, keys_[i], keys_[i] - hope, 0});
        }
        sorted_ = read_;
    }
}

// The further the route goes, the more of the groups may have a near list.
void Route::look_ahead() {
    const std::size_t wanted = kHorizon * (read_ + 1) + std::size_t{read_} * model_.open_groups;
    if (wanted > stops_.size()) open_groups(0, wanted + wanted / 2);
    if (sorted_ > std::min(ahead_of(read_), stops_.size() - 1)) return;
    const std::size_t end = std::min(stops_.size(), 3 * ahead_of(read_) / 2 + 24);
    sort_least(std::span(order_).subspan(sorted_), end - sorted_);
    sorted_ = end;
}

float Route::reach_of(const Stop& stop) const {
    return std::sqrt(std::max(query_->square() + (curvature_ == 0 ? 0 : 2 * stop.key), 0.0F));
}

Route::Stop Route::next() {
    if (read_ == stops_.size()) return {kNoList, 0, 0, 0};
    Stop stop = stop_at(read_++);
    stop.reach = reach_of(stop);
    look_ahead();
    return stop;
}

// A row's key differs from its centroid's by about the list's radius times the query's reach.
Progress Route::progress(Found found) const {
    const Stop& first = stop_at(0);
    const Stop& next = stop_at(read_);
    const Stop& ahead = stop_at(std::min(ahead_of(read_), stops_.size() - 1));
    const float unit = 1 / (radius_ * (reach_of(next) + kTiny));
    const auto in_units = [unit](float keys) { return std::clamp(keys * unit, -4.0F, 4.0F); };
    const auto in_radii = [&](float reach) {
        return std::clamp(std::log((reach + kTiny) / radius_), -3.0F, 3.0F);
    };
    const float depth = std::log(static_cast<float>(read_));
    const float margin = in_units(next.rank - found.kth_key);
    const float climb = in_units(next.rank - first.rank);
    return {1,
            depth,
            margin,
            climb,
            depth * margin,
            depth * climb,
            in_units(std::max(first.rank - found.kth_key, 0.0F)),
            in_units(next.rank - found.mean_rank),
            in_units(ahead.rank - next.rank),
            in_radii(reach_of(first)),
            in_radii(reach_of(next))};
}

}  // namespace quarry::approximate
