#include "extension/trees/types.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "extension/pg/varlena.h"

extern "C" {
#include <access/transam.h>
#include <catalog/pg_type.h>
#include <parser/parse_coerce.h>
#include <utils/builtins.h>
#include <utils/json.h>
#include <utils/lsyscache.h>
#include <utils/numeric.h>
}

namespace quarry::trees {
namespace {

constexpr std::array<FeatureType, 11> kTypes{{{TEXTOID, "text", Kind::category},
                                              {BOOLOID, "boolean", Kind::category},
                                              {INT2OID, "smallint", Kind::integer},
                                              {INT4OID, "integer", Kind::integer},
                                              {INT8OID, "bigint", Kind::integer},
                                              {FLOAT4OID, "real", Kind::float32},
                                              {FLOAT8OID, "float8", Kind::float64},
                                              {NUMERICOID, "numeric", Kind::decimal},
                                              {DATEOID, "date", Kind::date},
                                              {TIMESTAMPOID, "timestamp", Kind::timestamp},
                                              {TIMESTAMPTZOID, "timestamptz", Kind::timestamp}}};

// The form that numeric has on disk, which pg_upgrade keeps fixed. The top two bits of its first 16
// tell a short form, with the weight in them, from a long one and from the special values.
constexpr std::uint16_t kNumericNan = 0xC000;

std::uint16_t numeric_head(std::string_view bytes) {
    std::uint16_t head = 0;
    std::memcpy(&head, bytes.data(), sizeof head);
    return head;
}

std::uint32_t encode_numeric(Datum value, std::span<Word> key) {
    const std::string_view bytes = pg::detoasted_bytes(value);
    const std::uint16_t head = numeric_head(bytes);
    const bool is_long = head < 0x8000;
    const std::size_t count = bytes.size() / 2 - (is_long ? 2 : 1);
    if (count >= 2 * key.size()) return std::bit_ceil(static_cast<std::uint32_t>(count / 2 + 1));

    std::array<std::uint16_t, 16> few;
    std::vector<std::uint16_t> many(count > few.size() ? count : 0);
    const std::span digits(many.empty() ? few.data() : many.data(), count);
    std::memcpy(digits.data(), bytes.data() + bytes.size() - 2 * count, 2 * count);
    const int weight = is_long ? static_cast<std::int16_t>(numeric_head(bytes.substr(2)))
                               : (head & 0x3f) - (head & 0x40);
    encode_decimal({(head & (is_long ? 0x4000 : 0x2000)) != 0, head >= kNumericNan, weight, digits},
                   key);
    return static_cast<std::uint32_t>(key.size());
}

// A number of one type as another, where SQL would convert it to compare them.
double as_float(const FeatureType& type, Datum value) {
    if (type.kind == Kind::float32) return DatumGetFloat4(value);
    if (type.kind == Kind::float64) return DatumGetFloat8(value);
    if (type.kind == Kind::integer) return static_cast<double>(type.whole(value));
    return pg::guard([&] { return DatumGetFloat8(DirectFunctionCall1(numeric_float8, value)); });
}

Datum as_numeric(const FeatureType& type, Datum value) {
    return type.kind == Kind::decimal
               ? value
               : NumericGetDatum(pg::call(int64_to_numeric, type.whole(value)));
}

// With an exponent only where PostgreSQL would write one.
template <typename Float>
std::string float_text(Float value) {
    if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
    const bool plain = value == 0 || (std::abs(value) >= 1e-4 &&
                                      std::abs(value) < (sizeof value == 4 ? 1e7 : 1e15));
    std::array<char, 48> text{};
    return {text.data(),
            std::to_chars(text.data(), text.data() + text.size(), value,
                          plain ? std::chars_format::fixed : std::chars_format::scientific)
                .ptr};
}

}  // namespace

const FeatureType* FeatureType::of(Oid type) {
    const Oid base = pg::call(getBaseType, type);
    const auto* found = std::ranges::find(kTypes, base, &FeatureType::oid);
    if (found != kTypes.end()) return found;
    const char category = pg::call(TypeCategory, base);
    const bool is_text =
        category == TYPCATEGORY_STRING || category == TYPCATEGORY_ENUM || base == CHAROID;
    return is_text ? kTypes.data() : nullptr;
}

const FeatureType* FeatureType::named(std::string_view name) {
    const auto* found = std::ranges::find(kTypes, name, &FeatureType::name);
    return found != kTypes.end() ? found : nullptr;
}

bool FeatureType::is_nan(Datum value) const {
    if (kind == Kind::float32) return std::isnan(DatumGetFloat4(value));
    if (kind == Kind::float64) return std::isnan(DatumGetFloat8(value));
    return kind == Kind::decimal && numeric_head(pg::detoasted_bytes(value)) == kNumericNan;
}

std::int64_t FeatureType::whole(Datum value) const {
    if (oid == INT2OID) return DatumGetInt16(value);
    return oid == INT4OID || oid == DATEOID ? DatumGetInt32(value) : DatumGetInt64(value);
}

bool FeatureType::at_most(Datum value, const FeatureType& other, Datum limit) const {
    if (is_float() || other.is_float()) return as_float(*this, value) <= as_float(other, limit);
    if (!has_nan() && !other.has_nan()) return whole(value) <= other.whole(limit);
    const Datum a = as_numeric(*this, value);
    const Datum b = as_numeric(other, limit);
    return pg::guard([&] { return DatumGetBool(DirectFunctionCall2(numeric_le, a, b)); });
}

// Nine digits never straddle more than three of numeric's own.
std::uint32_t FeatureType::usual_words(std::int32_t typmod) const {
    if (kind == Kind::decimal) return typmod >= VARHDRSZ && (typmod - VARHDRSZ) >> 16 <= 9 ? 2 : 4;
    return oid == INT8OID || kind == Kind::float64 || kind == Kind::timestamp ? 2 : 1;
}

std::uint32_t FeatureType::encode(Datum value, std::span<Word> key) const {
    const auto words = static_cast<std::uint32_t>(key.size());
    switch (kind) {
        case Kind::float32:
            encode_float(DatumGetFloat4(value), key);
            return words;
        case Kind::float64:
            encode_double(DatumGetFloat8(value), key);
            return words;
        case Kind::decimal:
            return encode_numeric(value, key);
        default:
            return encode_integer(whole(value), key) ? words : words + 1;
    }
}

Datum FeatureType::decode(KeyView key) const {
    return has_nan() ? parse(number_text(kind, key)) : Int64GetDatum(integer_of(key));
}

Datum FeatureType::parse(const std::string& text) const {
    return pg::guard([&] {
        Oid input = InvalidOid;
        Oid parameter = InvalidOid;
        getTypeInputInfo(oid, &input, &parameter);
        return OidInputFunctionCall(input, const_cast<char*>(text.c_str()), parameter, -1);
    });
}

std::string FeatureType::text(Datum value) const {
    if (kind == Kind::float32) return float_text(DatumGetFloat4(value));
    if (kind == Kind::float64) return float_text(DatumGetFloat8(value));
    if (kind == Kind::integer) return std::to_string(whole(value));
    return pg::guard([&] {
        if (kind == Kind::decimal) return DatumGetCString(DirectFunctionCall1(numeric_out, value));
        const int utc = 0;
        return JsonEncodeDateTime(nullptr, value, oid, &utc);
    });
}

}  // namespace quarry::trees
