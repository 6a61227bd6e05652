#include "kernels/cognitive/profile.h"

#include <numeric>

#include "kernels/cognitive/features.h"
#include "kernels/cognitive/mixture.h"
#include "kernels/cognitive/relations.h"

namespace quarry::cognitive {
namespace {

constexpr std::size_t kSampleRows = 2048;
constexpr std::size_t kSampledColumnValues = 64;  // of one row

constexpr std::size_t kMaxCommon = 32;
constexpr std::uint64_t kCommonShare = 200;  // a common token is in one of so many rows, or more

struct Sampled {
    RowValue value;
    double share;  // of its row's values in that column
};

std::vector<std::uint64_t> common_tokens(std::span<const Sampled> values, std::uint64_t rows) {
    std::vector<RowValue> tokens;
    for (const auto& [value, share] : values) {
        if (value.rows > 1 && value.rows * kCommonShare >= rows) tokens.push_back(value);
    }
    std::ranges::sort(tokens, std::greater());
    tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
    std::vector<std::uint64_t> hashes(std::min(tokens.size(), kMaxCommon));
    for (std::size_t i = 0; i < hashes.size(); ++i) hashes[i] = tokens[i].bits;
    std::ranges::sort(hashes);
    return hashes;
}

// A token is rare if few rows have one that is no commoner. So in a column of names none is.
void fit_rarities(ColumnProfile& column, std::span<const Sampled> values, double total,
                  std::uint64_t rows) {
    const double with_numbers = column.shares[column.numbers()] * static_cast<double>(rows);
    for (std::uint64_t count = 1; count < 2 * rows; count *= 2) {
        double mass = 0;
        for (const auto& [value, share] : values) {
            const double own = value.is_number() ? with_numbers : value.rows;
            mass += share * std::min(1.0, static_cast<double>(count) / own);
        }
        column.rarities.push_back(static_cast<float>(std::max(0.0, std::log(total / mass))));
    }
}

// Of bins with about equal counts. A number that would fill one by itself gets its own.
std::vector<double> edges_of(std::span<const double> sorted) {
    constexpr std::size_t kBins = 16;
    std::vector<double> edges;
    std::size_t held = 0;
    for (std::span rest = sorted; !rest.empty();) {
        const std::size_t equal = std::ranges::equal_range(rest, rest.front()).size();
        if (held > 0 && std::max(held, equal) * kBins >= sorted.size()) {
            edges.push_back(rest.front());
            held = 0;
        }
        held += equal;
        rest = rest.subspan(equal);
    }
    return edges;
}

void fit_column(ColumnProfile& column, std::span<const Sampled> values, std::uint64_t rows) {
    column.seen = true;
    column.common = common_tokens(values, rows);
    std::vector<double> numbers;
    std::vector<double> shares(column.classes());
    double rare = 0;
    for (const auto& [value, share] : values) {
        const std::size_t own = column.class_of(value);
        shares[own] += share;
        if (value.is_number()) numbers.push_back(value.as_number());
        if (own == column.others() && value.rows > 1) rare += share;
    }
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (const double share : shares) column.shares.push_back(static_cast<float>(share / total));
    column.sparse = 2 * rare > total - shares[column.others()] && 10 * rare > total;
    std::ranges::sort(numbers);
    column.scale = Scale::fit(numbers);
    column.edges = edges_of(numbers);
    fit_rarities(column, values, total, rows);
}

}  // namespace

void RowSample::offer(std::uint64_t priority, RowValues row) {
    ++offered_;
    if (rows_.size() == kSampleRows) {
        if (priority >= rows_.rbegin()->first) return;
        rows_.erase(std::prev(rows_.end()));
    }
    std::vector<RowValue>& kept = rows_.emplace(priority, 0)->second;
    for_each_column(row, [&](std::uint32_t /*column*/, RowValues values) {
        const std::size_t count = std::min(values.size(), kSampledColumnValues);
        for (std::size_t i = 0; i < count; ++i) kept.push_back(values[i * values.size() / count]);
    });
}

std::vector<std::vector<RowValue>> RowSample::rows() const {
    std::vector<std::vector<RowValue>> all;
    all.reserve(rows_.size());
    for (const auto& [priority, row] : rows_) all.push_back(row);
    return all;
}

bool TableProfile::is_sound() const {
    const std::size_t components = component_costs.size();
    const auto fits = [&](const ColumnProfile& column) {
        const Scale& scale = column.scale;
        const auto has_all_cells = [&](const ColumnPair& relation) {
            const ColumnProfile& other = columns[relation.other];
            return !other.seen || relation.conflicts.size() == column.cells() * other.cells();
        };
        return !column.seen ||
               (column.shares.size() == column.classes() &&
                column.places.size() == column.classes() &&
                column.weights.size() == column.classes() &&
                std::ranges::max(column.places) < std::max(hashed, 1U) &&
                column.means.size() == components && column.precisions.size() == components &&
                column.costs.size() == column.classes() * components && !column.rarities.empty() &&
                scale.ranks.size() == scale.quantiles.size() && scale.deviation > 0 &&
                scale.spread > 0 && std::ranges::all_of(column.relations, has_all_cells));
    };
    return rows > 0 && hashed <= width && variance >= 0 && meaning > 0 &&
           components <= kMaxComponents && !mixtures.empty() && std::ranges::min(mixtures) > 0 &&
           std::accumulate(mixtures.begin(), mixtures.end(), std::uint64_t{0}) == components &&
           std::ranges::all_of(columns, fits);
}

std::vector<TableProfile> fit_profiles(std::span<const RowSample> samples,
                                       std::span<const std::uint64_t> salts,
                                       std::uint32_t dimensions, Executor& executor) {
    std::vector<TableProfile> tables;
    for (const RowSample& sample : samples) {
        TableProfile& table = tables.emplace_back(sample.offered());
        table.columns.resize(salts.size());
        const std::vector<std::vector<RowValue>> rows = sample.rows();
        if (rows.empty()) continue;
        std::vector<std::vector<Sampled>> values(salts.size());
        for (const std::vector<RowValue>& row : rows) {
            executor.checkpoint();
            for_each_column(row, [&](std::uint32_t column, RowValues own) {
                for (const RowValue& value : own)
                    values[column].push_back({value, 1 / static_cast<double>(own.size())});
            });
        }
        for (std::size_t column = 0; column < salts.size(); ++column) {
            executor.checkpoint();
            table.columns[column].salt = salts[column];
            if (!values[column].empty())
                fit_column(table.columns[column], values[column], table.rows);
        }
        fit_relations(table, rows, executor);
        fit_mixtures(table, rows, executor);
    }
    lay_out_features(tables, dimensions);
    return tables;
}

}  // namespace quarry::cognitive
