#include "kernels/approximate/model.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/error.h"

namespace quarry::approximate {
namespace {

// Followed by the groups' ends, the lists' radii, and the centroids of both.
struct StoredModel {
    std::uint32_t lists;
    std::uint32_t groups;
    std::uint32_t open_groups;
    float spread;
    Calibration calibration;
};

std::size_t stored_bytes(std::size_t groups, std::size_t lists, std::uint32_t dimensions) {
    return sizeof(StoredModel) + groups * sizeof(std::uint32_t) + lists * sizeof(float) +
           (groups + lists) * code_bytes(dimensions);
}

}  // namespace

void Centroids::add(const std::byte* code) {
    codes_.insert(codes_.end() - kCodePadding, code, code + code_bytes(dimensions_));
    squares_.push_back(square_of(code, dimensions_));
}

void Centroids::keys(const Point& query, float curvature, Range range, float* out) const {
    query.products(codes().slice(range.first, range.count), out);
    for (std::size_t i = 0; i < range.count; ++i)
        out[i] = curvature * squares_[range.first + i] - out[i];
}

std::size_t Centroids::nearest(const Point& point, std::vector<float>& scratch) const {
    scratch.resize(size());
    keys(point, 0.5F, {0, size()}, scratch.data());
    return static_cast<std::size_t>(std::ranges::min_element(scratch) - scratch.begin());
}

std::vector<std::byte> Model::bytes() const {
    const StoredModel head{lists(), static_cast<std::uint32_t>(groups.size()), open_groups, spread,
                           calibration};
    std::vector<std::byte> all;
    for (const std::span<const std::byte> part :
         {std::as_bytes(std::span<const StoredModel>(&head, 1)),
          std::as_bytes(std::span(group_ends)), std::as_bytes(std::span(radii)),
          groups.codes().bytes(), centroids.codes().bytes()})
        all.insert(all.end(), part.begin(), part.end());
    return all;
}

std::size_t Model::byte_count() const {
    return stored_bytes(groups.size(), lists(), centroids.codes().dimensions);
}

Model Model::read(std::span<const std::byte> bytes, std::uint32_t dimensions) {
    const auto require = [](bool holds) {
        if (!holds)
            throw Error(
                sqlstate::index_corrupted,
                {.message = "the centroids of an index are damaged", .hint = "REINDEX the index."});
    };
    StoredModel head{};
    require(bytes.size() >= sizeof head);
    std::memcpy(&head, bytes.data(), sizeof head);
    const std::size_t each = code_bytes(dimensions);
    require(head.open_groups > 0 && head.open_groups <= head.groups &&
            bytes.size() == stored_bytes(head.groups, head.lists, dimensions));
    Model model{
        Centroids(dimensions), Centroids(dimensions), std::vector<std::uint32_t>(head.groups),
        head.open_groups,      head.spread,           head.calibration};
    std::memcpy(model.group_ends.data(), &bytes[sizeof head], head.groups * sizeof(std::uint32_t));
    require(model.group_ends.front() > 0 && model.group_ends.back() == head.lists &&
            std::ranges::adjacent_find(model.group_ends, std::greater_equal()) ==
                model.group_ends.end());
    const std::byte* code = &bytes[sizeof head + head.groups * sizeof(std::uint32_t)];
    model.radii.resize(head.lists);
    std::memcpy(model.radii.data(), code, head.lists * sizeof(float));
    code += head.lists * sizeof(float);
    for (std::size_t i = 0; i < std::size_t{head.groups} + head.lists; ++i, code += each)
        (i < head.groups ? model.groups : model.centroids).add(code);
    return model;
}

ModelView Model::view(const std::byte* bytes) const {
    const std::uint32_t dimensions = centroids.codes().dimensions;
    const auto* ends = reinterpret_cast<const std::uint32_t*>(bytes + sizeof(StoredModel));
    const auto* own_radii = reinterpret_cast<const float*>(ends + groups.size());
    const CodeArray centres{reinterpret_cast<const std::byte*>(own_radii + radii.size()),
                            groups.size(), dimensions};
    return {{centres[centres.size], lists(), dimensions},
            centres,
            ends,
            own_radii,
            open_groups,
            spread};
}

void Model::rank_groups(const Point& query, float curvature, std::size_t sorted,
                        std::vector<std::pair<float, std::uint32_t>>& ranks) const {
    ranks.resize(groups.size());
    std::array<float, 64> keys{};
    for (std::size_t first = 0; first < ranks.size(); first += keys.size()) {
        const std::size_t count = std::min(keys.size(), ranks.size() - first);
        groups.keys(query, curvature, {first, count}, keys.data());
        for (std::size_t i = 0; i < count; ++i) ranks[first + i] = {keys.at(i), first + i};
    }
    std::ranges::partial_sort(
        ranks, ranks.begin() + static_cast<std::ptrdiff_t>(std::min(sorted, ranks.size())));
}

std::uint32_t Labeller::nearest(const std::byte* code) {
    row_.set(code);
    model_.rank_groups(row_, 0.5F, absent_.empty() ? model_.open_groups : SIZE_MAX, groups_);
    keys_.clear();
    lists_.clear();
    // A group counts by the share of its lists that are there.
    double opened = 0;
    for (const auto& [key, group] : groups_) {
        const Centroids::Range members = model_.members(group);
        const std::size_t at = keys_.size();
        keys_.resize(at + members.count);
        lists_.resize(at + members.count);
        model_.centroids.keys(row_, 0.5F, members, &keys_[at]);
        std::iota(lists_.begin() + static_cast<std::ptrdiff_t>(at), lists_.end(), members.first);
        std::size_t present = members.count;
        for (std::size_t i = at; !absent_.empty() && i < keys_.size(); ++i) {
            if (!absent_[lists_[i]]) continue;
            keys_[i] = INFINITY;
            --present;
        }
        opened += static_cast<double>(present) / static_cast<double>(members.count);
        if (opened >= model_.open_groups) break;
    }
    const auto least = std::ranges::min_element(keys_);
    squared_distance_ = std::max(2 * *least + row_.square(), 0.0F);
    return lists_[static_cast<std::size_t>(least - keys_.begin())] + 1;
}

Labels Labeller::labels(const std::byte* code) {
    nearest(code);
    NearLists near;
    for (std::size_t i = 0; i < keys_.size(); ++i) {
        if (!(keys_[i] < near.back().key)) continue;
        NearList* at = &near.back();
        for (; at != near.data() && keys_[i] < at[-1].key; --at) *at = at[-1];
        *at = {keys_[i], lists_[i] + 1};
    }
    return labels(code, near);
}

// As in SOAR. The first list fails a query that lies along the row's residual, so the second is
// one whose own residual is both short and at right angles to that.
Labels Labeller::labels(const std::byte* code, const NearLists& near) {
    const CodeArray centroids = model_.centroids.codes();
    const float row_square = square_of(code, centroids.dimensions);
    squared_distance_ = std::max(2 * near.front().key + row_square, 0.0F);
    Labels labels{near.front().list};
    if (labels.first == kNoList) return labels;

    const std::span others(near.begin() + 1, std::ranges::find(near, kNoList, &NearList::list));
    std::array<const std::byte*, NearLists().size()> codes{};
    std::array<float, NearLists().size()> products{};
    for (std::size_t i = 0; i < others.size(); ++i) codes.at(i) = centroids[others[i].list - 1];
    first_.set(centroids[labels.first - 1]);
    first_.products(std::span(codes).first(others.size()), products.data());

    float least = INFINITY;
    for (std::size_t i = 0; i < others.size(); ++i) {
        const auto [key, list] = others[i];
        const float squared = 2 * key + row_square;
        const float between =
            first_.square() + model_.centroids.squares()[list - 1] - 2 * products.at(i);
        const float shared = (squared_distance_ + squared - between) / 2;
        const float loss =
            squared + (squared_distance_ > 0 ? shared * (shared / squared_distance_) : 0);
        if (!(loss < least)) continue;
        least = loss;
        labels.second = list;
    }
    return labels;
}

}  // namespace quarry::approximate
