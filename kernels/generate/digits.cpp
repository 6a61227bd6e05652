#include "kernels/generate/digits.h"

#include <algorithm>

#include "kernels/generate/math.h"
#include "kernels/generate/permutation.h"

namespace quarry::generate {
namespace {

class DigitAssigner {
public:
    explicit DigitAssigner(const DigitAssignment& assign)
        : assignment_(assign),
          groups_(assign.groups.data(), assign.group_count),
          head_(groups_.empty() ? assign.count : groups_.back().head_end),
          in_head_(std::max<std::uint64_t>(head_, 1), assign.seed),
          in_tail_(std::max<std::uint64_t>(assign.count - head_, 1), assign.seed) {}

    std::uint64_t operator()(std::uint64_t place) const {
        if (groups_.empty()) return in_head_(place);
        const bool head = place < head_;
        const auto end =
            head ? &DigitAssignment::Group::head_end : &DigitAssignment::Group::tail_end;
        const std::uint64_t x = head ? in_head_(place) : in_tail_(place - head_);
        const DigitAssignment::Group& group = *std::ranges::upper_bound(groups_, x, {}, end);
        const std::uint64_t last =
            head ? group.quota : group.size * (assignment_.count / assignment_.leaders);
        const std::uint64_t turn = last - (group.*end - x);
        return group.first + turn % group.size + assignment_.leaders * (turn / group.size);
    }

private:
    const DigitAssignment& assignment_;
    std::span<const DigitAssignment::Group> groups_;
    std::uint64_t head_;
    Permutation in_head_;
    Permutation in_tail_;
};

}  // namespace

DigitAssignment DigitAssignment::even(std::uint64_t count, std::uint64_t seed) {
    return {.count = count, .seed = seed};
}

// A group's quota is its weight times a level, up to all that it has. Bisection finds the logarithm
// of the least level at which the quotas cover the rows.
DigitAssignment DigitAssignment::skewed(std::uint64_t count, std::uint64_t seed, Skew skew) {
    DigitAssignment assign{.count = count, .seed = seed, .leaders = skew.leaders};
    for (std::uint64_t first = 0; first < skew.leaders;) {
        const std::uint64_t size = std::clamp<std::uint64_t>(first / 5, 1, skew.leaders - first);
        assign.groups.at(assign.group_count++) = {first, size, 0, 0, 0};
        first += size;
    }
    const double s = std::min(skew.s, 100.0);
    const auto fill = [&](double level) {
        std::uint64_t head = 0;
        std::uint64_t tail = 0;
        for (Group& group : std::span(assign.groups).first(assign.group_count)) {
            const auto size = static_cast<double>(group.size);
            const double rank = static_cast<double>(group.first) + (size + 1) / 2;
            const double each = math::exp(std::clamp(level - s * math::log(rank), -100.0, 50.0));
            const std::uint64_t all = group.size * (count / skew.leaders);
            group.quota =
                std::min(all, static_cast<std::uint64_t>(std::min(each * size + 0.5, 0x1p62)));
            group.head_end = head += group.quota;
            group.tail_end = tail += all - group.quota;
        }
        return head;
    };
    double low = -100;
    double high = 50 + 50 * s;
    for (int i = 0; i < 60; ++i) {
        const double middle = (low + high) / 2;
        (fill(middle) >= skew.rows ? high : low) = middle;
    }
    fill(high);
    return assign;
}

// The earlier digits shift this one, so it is spread over its values even where the combinations
// never reach it. A skewed assignment has its frequent leaders first, and so is scattered once
// more.
void Digit::read(std::int64_t first_row, std::span<std::uint64_t> values) const {
    const DigitAssigner assigner(assign);
    const Permutation shift(kMaxCombinations, seed);
    const Permutation scatter(size, seed);
    const auto count = static_cast<std::int64_t>(assign.count);
    auto place = static_cast<std::uint64_t>((first_row % count - 1 + count) % count);
    for (std::uint64_t& value : values) {
        const std::uint64_t combination = assigner(place);
        value = (combination / period + (period > 1 ? shift(combination % period) : 0)) % size;
        if (assign.leaders > 0) value = scatter(value);
        if (++place == assign.count) place = 0;
    }
}

}  // namespace quarry::generate
