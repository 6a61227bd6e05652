// Counts values for a histogram whose range is not known until the last, in bounded memory.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>
#include <string_view>
#include <vector>

namespace quarry::generate {

// The first kCells values are kept. Beyond that they are counted on a grid: the finest one of cells
// 2^e wide that spans them all. So the result does not depend on their order, and a value falls in
// another bin than its own only if it is within 1/32,000 of the range from an edge.
class Histogram {
public:
    static constexpr std::int32_t kMaxBins = 1000;

    explicit Histogram(std::int32_t bins,
                       std::pmr::memory_resource* memory = std::pmr::new_delete_resource())
        : head_{.bins = bins}, values_(memory), cells_(memory) {}

    std::int32_t bins() const { return head_.bins; }
    void add(double x);
    void merge(const Histogram& other);

    // A line for each bin: its range, its count and a bar. NaN and infinities have lines of their
    // own.
    std::string draw() const;

    // For parallel workers.
    std::string bytes() const;
    void restore(std::string_view bytes);

private:
    static constexpr std::size_t kCells = 65536;

    std::int64_t cell_of(double x) const;
    void cover(double low, double high);
    std::vector<std::uint64_t> counts() const;

    struct Head {
        std::int32_t bins;
        std::int32_t exponent = -1074;
        std::int64_t first_cell = 0;
        double low = 0;
        double high = 0;
        std::uint64_t finite = 0;
        std::uint64_t below = 0;  // -Infinity
        std::uint64_t above = 0;
        std::uint64_t nans = 0;
    };

    Head head_;
    std::pmr::vector<double> values_;
    std::pmr::vector<std::uint64_t> cells_;  // empty while the values are kept
};

}  // namespace quarry::generate
