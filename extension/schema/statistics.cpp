#include "extension/schema/statistics.h"

#include <numeric>

#include "extension/pg/array.h"
#include "extension/pg/query.h"

namespace quarry::schema {
namespace {

template <typename Convert>
auto elements(pg::Value array, const Convert& convert) {
    std::vector<decltype(convert(Datum{}))> all;
    if (!array) return all;
    pg::ArrayElements(*array).for_each([&](pg::Value element) {
        if (element) all.push_back(convert(*element));
    });
    return all;
}

std::string text_of(Datum value) { return std::string(pg::detoasted_bytes(value)); }
double number_of(Datum value) { return DatumGetFloat8(value); }

// The sum of k^-s up to n, with an integral for its tail.
double harmonic(double n, double s) {
    const int head = static_cast<int>(std::min(n, 100.0));
    double sum = 0;
    for (int k = 1; k <= head; ++k) sum += std::pow(k, -s);
    const double logs = std::log((n + 0.5) / (head + 0.5));
    return sum +
           std::pow(head + 0.5, 1 - s) * (s == 1 ? logs : std::expm1((1 - s) * logs) / (1 - s));
}

}  // namespace

std::size_t characters(const std::string& text) { return pg::call(pg_mbstrlen, text.c_str()); }

// Casting through text keeps a float4's short form.
std::map<std::size_t, Statistics> statistics_of(const populate::Target& table) {
    std::map<std::size_t, Statistics> all;
    pg::run_query(
        concat("SELECT attname, null_frac::text::float8, avg_width, n_distinct::text::float8, "
               "most_common_vals::text::text[], most_common_freqs::text::float8[], "
               "histogram_bounds::text::text[], correlation::text::float8 FROM pg_stats WHERE ",
               table.partitioned() ? "" : "NOT ",
               "inherited AND tablename = ", pg::literal(table.name()), " AND schemaname = ",
               pg::literal(pg::call(get_namespace_name, RelationGetNamespace(table.relation())))),
        [&](std::span<const pg::Value> row) {
            all[table.position(DatumGetCString(row[0].value_or(PointerGetDatum(""))))] = {
                number_of(row[1].value_or(0)),
                DatumGetInt32(row[2].value_or(0)),
                number_of(row[3].value_or(0)),
                elements(row[4], text_of),
                elements(row[5], number_of),
                elements(row[6], text_of),
                !row[7] ? std::nullopt : std::optional(number_of(row[7].value_or(0)))};
        });
    // Statistics that were restored may be anything.
    for (auto& [column, own] : all) own.shares.resize(own.common.size());
    return all;
}

double Statistics::skew(double rows, double parents) const {
    // ANALYZE reads 300 rows for each common value that it may keep, and keeps 100 by default.
    const double sample =
        std::min(rows, 300.0 * std::max<double>(100, shares.size())) * (1 - null_share);
    const auto top =
        static_cast<std::ptrdiff_t>(std::min<double>(shares.size(), std::ceil(parents / 10)));
    if (top == 0 || sample <= 0) return 0;
    const double share =
        std::accumulate(shares.begin(), shares.begin() + top, 0.0) / (1 - null_share);
    const double even = sample / parents;
    if (shares[0] / (1 - null_share) * sample < even + 4 * std::sqrt(even) + 4) return 0;
    double low = 0;
    double high = 8;
    for (int i = 0; i < 20; ++i) {
        const double s = (low + high) / 2;
        (harmonic(top, s) / harmonic(parents, s) < share ? low : high) = s;
    }
    return std::round(low * 100) / 100;
}

}  // namespace quarry::schema
