#include "kernels/generate/histogram.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <span>

namespace quarry::generate {
namespace {

constexpr std::uint64_t kLongestBar = 50;

// With enough digits to tell the edges of a bin apart.
std::string label(double x, double bin_width, double largest) {
    std::array<char, 64> text{};
    const int last_digit = static_cast<int>(std::floor(std::log10(bin_width))) - 1;
    const int first_digit = static_cast<int>(std::floor(std::log10(std::max(largest, bin_width))));
    const bool plain = largest < 1e15 && last_digit >= -9;
    const char* end =
        std::to_chars(text.data(), text.data() + text.size(), x,
                      plain ? std::chars_format::fixed : std::chars_format::scientific,
                      plain ? std::max(-last_digit, 0) : std::min(first_digit - last_digit, 16))
            .ptr;
    const std::string_view shown(text.data(), end);
    const bool zero = shown.find_first_not_of("-0.") == std::string_view::npos;
    return std::string(zero && shown.starts_with('-') ? shown.substr(1) : shown);
}

struct ChartLine {
    std::string from;
    std::string to;
    std::uint64_t count;
};

std::string laid_out(const std::vector<ChartLine>& lines) {
    std::size_t width = 0;
    std::uint64_t most = 0;
    for (const ChartLine& line : lines) {
        width = std::max({width, line.from.size(), line.to.size()});
        most = std::max(most, line.count);
    }
    const auto right = [](const std::string& text, std::size_t columns) {
        return std::string(columns - text.size(), ' ') + text;
    };
    std::string text;
    for (const ChartLine& line : lines) {
        if (!text.empty()) text += '\n';
        text += right(line.from, width) + (line.to.empty() ? "    " : " .. ") +
                right(line.to, width) + "  " +
                right(std::to_string(line.count), std::to_string(most).size());
        if (line.count == 0) continue;
        const double share = static_cast<double>(line.count) / static_cast<double>(most);
        text += ' ' + std::string(std::max(1L, std::lround(share * kLongestBar)), '#');
    }
    return text;
}

}  // namespace

// A negative number too small for the grid is still left of 0.
std::int64_t Histogram::cell_of(double x) const {
    const auto cell = static_cast<std::int64_t>(std::floor(std::ldexp(x, -head_.exponent)));
    return x < 0 ? std::min<std::int64_t>(cell, -1) : cell;
}

// Makes the grid as coarse as this range needs, and puts the range in its middle.
void Histogram::cover(double low, double high) {
    const Head old = head_;
    head_.low = low;
    head_.high = high;
    const double largest = std::max(std::fabs(low), std::fabs(high));
    if (largest > 0) head_.exponent = std::max(head_.exponent, std::ilogb(largest) - 53);
    while (cell_of(high) - cell_of(low) >= std::int64_t{kCells}) ++head_.exponent;
    if (!cells_.empty() && head_.exponent == old.exponent && cell_of(low) >= old.first_cell &&
        cell_of(high) < old.first_cell + std::int64_t{kCells}) {
        return;
    }
    head_.first_cell =
        cell_of(low) - (std::int64_t{kCells} - 1 - (cell_of(high) - cell_of(low))) / 2;
    std::pmr::vector<std::uint64_t> cells(kCells, cells_.get_allocator());
    const int shift = std::min(head_.exponent - old.exponent, 63);
    for (std::int64_t i = 0; i < std::ssize(cells_); ++i) {
        if (cells_[i] > 0) cells[((old.first_cell + i) >> shift) - head_.first_cell] += cells_[i];
    }
    for (const double x : values_) ++cells[cell_of(x) - head_.first_cell];
    cells_ = std::move(cells);
    values_.clear();
    values_.shrink_to_fit();
}

void Histogram::add(double x) {
    if (!std::isfinite(x)) {
        ++(std::isnan(x) ? head_.nans : x < 0 ? head_.below : head_.above);
        return;
    }
    const double low = head_.finite == 0 ? x : std::min(head_.low, x);
    const double high = head_.finite == 0 ? x : std::max(head_.high, x);
    if (head_.finite++ < kCells) {
        head_.low = low;
        head_.high = high;
        return values_.push_back(x);
    }
    if (cells_.empty() || low < head_.low || high > head_.high) cover(low, high);
    ++cells_[cell_of(x) - head_.first_cell];
}

void Histogram::merge(const Histogram& other) {
    head_.below += other.head_.below;
    head_.above += other.head_.above;
    head_.nans += other.head_.nans;
    for (const double x : other.values_) add(x);
    if (other.cells_.empty()) return;
    const bool none = head_.finite == 0;
    cover(none ? other.head_.low : std::min(head_.low, other.head_.low),
          none ? other.head_.high : std::max(head_.high, other.head_.high));
    head_.finite += other.head_.finite;
    const int shift = std::min(head_.exponent - other.head_.exponent, 63);
    for (std::int64_t i = 0; i < std::ssize(other.cells_); ++i) {
        if (other.cells_[i] > 0) {
            cells_[((other.head_.first_cell + i) >> shift) - head_.first_cell] += other.cells_[i];
        }
    }
}

// As width_bucket counts them, but the last bin holds the greatest value too.
std::vector<std::uint64_t> Histogram::counts() const {
    std::vector<std::uint64_t> counts(head_.bins);
    const double scale = std::isinf(head_.high - head_.low) ? 0.5 : 1;
    const auto count = [&](double x, std::uint64_t times) {
        const double place = head_.bins * ((std::max(x, head_.low) * scale - head_.low * scale) /
                                           (head_.high * scale - head_.low * scale));
        counts[std::min(static_cast<std::size_t>(place), counts.size() - 1)] += times;
    };
    for (const double x : values_) count(x, 1);
    for (std::int64_t i = 0; i < std::ssize(cells_); ++i) {
        if (cells_[i] > 0)
            count(std::ldexp(static_cast<double>(head_.first_cell + i), head_.exponent), cells_[i]);
    }
    return counts;
}

std::string Histogram::draw() const {
    std::vector<ChartLine> lines;
    if (head_.below > 0) lines.push_back({"-Infinity", "", head_.below});
    if (head_.low < head_.high) {
        const double step = head_.high / head_.bins - head_.low / head_.bins;
        const auto edge = [&](std::size_t i) {
            const double part = static_cast<double>(i) / head_.bins;
            return label(head_.low * (1 - part) + head_.high * part,
                         std::clamp(step, 5e-324, 1e308),
                         std::max(std::fabs(head_.low), std::fabs(head_.high)));
        };
        for (std::size_t i = 0; const std::uint64_t count : counts()) {
            lines.push_back({edge(i), edge(i + 1), count});
            ++i;
        }
    } else if (head_.finite > 0) {
        std::array<char, 32> text{};
        lines.push_back(
            {{text.data(), std::to_chars(text.data(), text.data() + text.size(), head_.low).ptr},
             "",
             head_.finite});
    }
    if (head_.above > 0) lines.push_back({"Infinity", "", head_.above});
    if (head_.nans > 0) lines.push_back({"NaN", "", head_.nans});
    return laid_out(lines);
}

std::string Histogram::bytes() const {
    const auto body =
        cells_.empty() ? std::as_bytes(std::span(values_)) : std::as_bytes(std::span(cells_));
    return std::string(reinterpret_cast<const char*>(&head_), sizeof head_)
        .append(reinterpret_cast<const char*>(body.data()), body.size());
}

void Histogram::restore(std::string_view bytes) {
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&head_), sizeof head_));
    const auto read = [&](auto& numbers) {
        numbers.resize(bytes.size() / sizeof numbers[0]);
        bytes.copy(reinterpret_cast<char*>(numbers.data()), bytes.size());
    };
    head_.finite <= kCells ? read(values_) : read(cells_);
}

}  // namespace quarry::generate
