#include "extension/trees/types.h"

#include <array>
#include <bit>
#include <cstring>

#include "extension/pg/varlena.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::trees {
namespace {

// The form that numeric has on disk, which pg_upgrade keeps fixed. The top two bits of its first 16
// tell a short form, with the weight in them, from a long one and from the special values.
constexpr std::uint16_t kNumericSpecial = 0xC000;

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
    encode_decimal(
        {(head & (is_long ? 0x4000 : 0x2000)) != 0, head >= kNumericSpecial, weight, digits}, key);
    return static_cast<std::uint32_t>(key.size());
}

}  // namespace

Kind kind_of(const ColumnType& type) {
    constexpr std::array kKinds{Kind::category, Kind::integer, Kind::float64,
                                Kind::decimal,  Kind::date,    Kind::timestamp};
    return type.oid == FLOAT4OID ? Kind::float32 : kKinds[static_cast<std::size_t>(type.family)];
}

// Nine digits never straddle more than three of numeric's own.
std::uint32_t usual_words(const ColumnType& type, std::int32_t typmod) {
    const Kind kind = kind_of(type);
    if (kind == Kind::decimal) return typmod >= VARHDRSZ && (typmod - VARHDRSZ) >> 16 <= 9 ? 2 : 4;
    return type.oid == INT8OID || kind == Kind::float64 || kind == Kind::timestamp ? 2 : 1;
}

std::uint32_t encode(const ColumnType& type, Datum value, std::span<Word> key) {
    const auto words = static_cast<std::uint32_t>(key.size());
    switch (kind_of(type)) {
        case Kind::float32:
            encode_float(DatumGetFloat4(value), key);
            return words;
        case Kind::float64:
            encode_double(DatumGetFloat8(value), key);
            return words;
        case Kind::decimal:
            return encode_numeric(value, key);
        default:
            return encode_integer(type.whole(value), key) ? words : words + 1;
    }
}

Datum decode(const ColumnType& type, KeyView key) {
    return type.is_whole() ? Int64GetDatum(integer_of(key))
                           : type.parse(number_text(kind_of(type), key));
}

}  // namespace quarry::trees
