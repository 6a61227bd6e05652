// Selection and sorting of some hundred distinct items. The standard algorithms spend most of such
// a search on mispredicted branches.
#pragma once

#include <algorithm>
#include <span>

namespace quarry::approximate {

// Around the median of three, without a branch. Returns the pivot's place.
template <typename T>
std::size_t partition_around_pivot(std::span<T> items) {
    T& middle = items[items.size() / 2];
    if (middle < items.front()) std::swap(middle, items.front());
    if (items.back() < items.front()) std::swap(items.back(), items.front());
    if (middle < items.back()) std::swap(middle, items.back());
    const T pivot = items.back();
    std::size_t less = 0;
    for (T& item : items.first(items.size() - 1)) {
        const T own = item;
        item = items[less];
        items[less] = own;
        less += own < pivot ? 1 : 0;
    }
    std::swap(items[less], items.back());
    return less;
}

// Moves the `count` least to the front.
template <typename T>
void select_least(std::span<T> items, std::size_t count) {
    while (count > 0 && count < items.size()) {
        const std::size_t pivot = partition_around_pivot(items);
        items = pivot < count ? items.subspan(pivot + 1) : items.first(pivot);
        count -= pivot < count ? pivot + 1 : 0;
    }
}

// The same, and puts those in order.
template <typename T>
void sort_least(std::span<T> items, std::size_t count) {  // NOLINT(misc-no-recursion): as quicksort
    while (count > 0 && items.size() > 1) {
        const std::size_t pivot = partition_around_pivot(items);
        if (pivot < count) sort_least(items.first(pivot), pivot);
        items = pivot < count ? items.subspan(pivot + 1) : items.first(pivot);
        count -= pivot < count ? pivot + 1 : 0;
    }
}

}  // namespace quarry::approximate
