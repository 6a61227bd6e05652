#include "kernels/trees/summary.h"

namespace quarry::trees {

void Summary::add(const Problem& problem, std::uint32_t label, std::uint64_t count,
                  std::span<const ExactMoment> sums, double scale) {
    const double scaled = static_cast<double>(count) * scale;
    const double unit = scale * problem.weight_unit();
    counts.push_back({label, static_cast<std::uint64_t>(scaled),
                      sums.empty() ? scaled : static_cast<double>(sums[0]) * unit});
    if (!problem.regression()) return;
    moments.resize(sums.size());
    for (std::size_t i = 0; i < sums.size(); ++i) moments[i] += static_cast<double>(sums[i]) * unit;
}

Summary merged(const Summary& a, const Summary& b) {
    constexpr std::size_t kMaxPicked = 8;
    Summary sum;
    sum.counts.resize(a.counts.size() + b.counts.size());
    std::ranges::merge(a.counts, b.counts, sum.counts.begin(), {}, &ClassCount::label,
                       &ClassCount::label);
    for (std::size_t i = 1; i < sum.counts.size(); ++i) {
        if (sum.counts[i].label != sum.counts[i - 1].label) continue;
        sum.counts[i].rows += std::exchange(sum.counts[i - 1].rows, 0);
        sum.counts[i].weight += sum.counts[i - 1].weight;
    }
    std::erase_if(sum.counts, [](const ClassCount& count) { return count.rows == 0; });
    sum.moments = a.moments;
    sum.moments.resize(std::max(a.moments.size(), b.moments.size()));
    for (std::size_t i = 0; i < b.moments.size(); ++i) sum.moments[i] += b.moments[i];
    sum.picked = a.picked;
    sum.picked.insert(sum.picked.end(), b.picked.begin(), b.picked.end());
    if (sum.picked.size() > kMaxPicked) sum.picked.resize(kMaxPicked);
    return sum;
}

}  // namespace quarry::trees
