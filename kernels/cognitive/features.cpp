#include "kernels/cognitive/features.h"

#include "kernels/core/mix.h"
#include "kernels/vector/distance.h"

namespace quarry::cognitive {
namespace {

// Squared lengths, where a number has the variance 1.
constexpr float kToken = 1;
constexpr float kAmongNumbers = 0.2F;  // a NULL there says little but that the number is unknown
constexpr float kConstant = 0.5F;      // for each unit of the features' variance

// Those of word2vec's part. It relates tokens better than it does bins.
constexpr float kNumberMeaning = 0.2F;  // for each unit of variance
constexpr float kTokenMeaning = 2;      // likewise
constexpr float kKeyMeaning = 3;        // likewise, and on top
constexpr float kSparseMeaning = 2;     // for each sparse column, which features serve badly

// word2vec learns only what occurs together, so its part is noise where the columns are unrelated.
// Below this relatedness the part's length shrinks in proportion, unless a column is sparse.
constexpr float kRelated = 0.25F;

// A token weighs more once it is rarer than one row in 16.
float token_weight(const ColumnProfile& column, double share) {
    const float usual = column.scale.quantiles.empty() ? kToken : kAmongNumbers;
    return static_cast<float>(std::sqrt(usual * std::max(1.0, -std::log2(share) / 4)));
}

struct Claim {
    float variance;
    ColumnProfile* column;
    std::size_t first_class;
    std::size_t last_class;  // another only for a column of two tokens, which need one dimension
};

void weigh(TableProfile& table, ColumnProfile& column, std::vector<Claim>& claims) {
    column.places.assign(column.classes(), 0);
    column.weights.assign(column.classes(), 1);
    const float variance = column.scale.quantiles.size() > 1 ? column.shares[column.numbers()] : 0;
    if (!column.scale.quantiles.empty())
        claims.push_back({variance, &column, column.numbers(), column.numbers()});
    const bool is_pair = column.common.size() == 2 && column.shares[0] + column.shares[1] > 0.999F;
    float tokens = column.sparse ? kToken * column.shares[column.others()] : 0;
    for (std::size_t i = 0; i < column.common.size(); ++i) {
        const float share = column.shares[i];
        const float weight = column.weights[i] = token_weight(column, share);
        const float own = weight * weight * share * (1 - share);
        tokens += own;
        if (!column.sparse && !is_pair) claims.push_back({own, &column, i, i});
    }
    if (is_pair) claims.push_back({tokens, &column, 0, 1});
    table.variance += variance + tokens;
    table.meaning +=
        kNumberMeaning * variance + kTokenMeaning * tokens + (column.sparse ? kSparseMeaning : 0);
}

void add_hashed(std::uint64_t hash, float weight, std::span<float> dimensions) {
    if (dimensions.empty()) return;
    const float step = weight / std::sqrt(static_cast<float>(dimensions.size()));
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < dimensions.size(); ++i, bits >>= 1) {
        if (i % 64 == 0) bits = mix(hash, i);
        dimensions[i] += step * (static_cast<float>(bits & 1) * 2 - 1);
    }
}

void add_column(const TableProfile& table, const ColumnProfile& column, RowValues values,
                std::span<float> features) {
    const float each = 1 / std::sqrt(static_cast<float>(values.size()));
    // Centring puts a column that is left out, or a token that is unknown, at the mean.
    float known = 0;
    for (const RowValue& value : values) {
        // A token that is in one row is shared with no other, and would only add noise.
        if (value.rows == 1) continue;
        known += each;
        const std::size_t own = column.class_of(value);
        float weight = column.weights[own];
        if (value.is_number()) {
            weight = each * column.scale.position(value.as_number());
        } else if (own == column.others()) {
            weight = token_weight(column, value.rows / static_cast<double>(table.rows));
        }
        if (column.places[own] != 0) {
            features[column.places[own]] += each * weight;
        } else {
            add_hashed(value.is_number() ? column.salt : value.bits, each * weight,
                       features.subspan(table.hashed));
        }
    }
    for (std::size_t i = 0; i < column.common.size(); ++i) {
        if (column.places[i] != 0)
            features[column.places[i]] -= known * column.shares[i] * column.weights[i];
    }
}

}  // namespace

void lay_out_features(std::span<TableProfile> tables, std::uint32_t dimensions) {
    std::vector<Claim> claims;
    bool sparse = false;
    for (TableProfile& table : tables) {
        for (ColumnProfile& column : table.columns) {
            if (!column.seen) continue;
            weigh(table, column, claims);
            sparse |= column.sparse;
        }
        table.variance = std::max(table.variance, 0.1F);
    }
    for (TableProfile& table : tables) {
        const float length = sparse ? 1 : std::min(table.relatedness / kRelated, 1.0F);
        table.meaning = std::max(table.meaning * length * length, 0.1F);
    }

    // Sparse columns need both many hashed dimensions and many of word2vec's.
    const auto own = static_cast<std::uint32_t>(1 + claims.size());
    const std::uint32_t wanted = sparse ? std::max(own + 16, dimensions / 2) : own + 4;
    const std::uint32_t most = dimensions * 3 / 4;
    const std::uint32_t width = most < 2 ? 0 : std::min(wanted, most);
    const std::uint32_t hashed = wanted <= most ? own : std::min(own, width - width / 4);
    std::ranges::stable_sort(claims, std::greater(), &Claim::variance);
    for (std::uint32_t place = 1; place < hashed; ++place) {
        const auto& [variance, column, first, last] = claims[place - 1];
        column->places[first] = column->places[last] = place;
        if (first == last) continue;
        column->weights[first] /= std::sqrt(2.0F);
        column->weights[last] /= -std::sqrt(2.0F);
    }
    for (TableProfile& table : tables) {
        table.width = width;
        table.hashed = hashed;
    }
}

void add_features(const TableProfile& table, RowValues row, Meaning meaning,
                  std::span<float> vector) {
    if (table.width == 0) return;
    const std::span<float> features = vector.last(table.width);
    std::ranges::fill(features, 0.0F);
    features[0] = std::sqrt(kConstant * table.variance);
    for_each_column(row, [&](std::uint32_t column, RowValues values) {
        if (table.columns[column].seen) add_column(table, table.columns[column], values, features);
    });
    const double length = norm(vector.first(vector.size() - table.width));
    const float wanted =
        table.meaning + (meaning == Meaning::of_key ? kKeyMeaning * table.variance : 0);
    const auto scale = static_cast<float>((length > 0 ? length : 1) / std::sqrt(wanted));
    for (float& value : features) value *= scale;
}

}  // namespace quarry::cognitive
