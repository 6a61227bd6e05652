#include "extension/source/column_type.h"

#include <array>
#include <charconv>
#include <cmath>

#include "extension/pg/plain_text.h"

extern "C" {
#include <catalog/pg_type.h>
#include <parser/parse_coerce.h>
#include <utils/builtins.h>
#include <utils/date.h>
#include <utils/json.h>
#include <utils/lsyscache.h>
#include <utils/numeric.h>
#include <utils/timestamp.h>
}

namespace quarry::source {
namespace {

using Family = ColumnType::Family;

constexpr std::array<ColumnType, 14> kTypes{{{TEXTOID, "text", Family::category},
                                             {BOOLOID, "boolean", Family::category},
                                             {INT2OID, "smallint", Family::integer},
                                             {INT4OID, "integer", Family::integer},
                                             {INT8OID, "bigint", Family::integer},
                                             {FLOAT4OID, "real", Family::floating},
                                             {FLOAT8OID, "float8", Family::floating},
                                             {NUMERICOID, "numeric", Family::decimal},
                                             {MONEYOID, "money", Family::decimal},
                                             {DATEOID, "date", Family::date},
                                             {TIMEOID, "time", Family::time},
                                             {TIMESTAMPOID, "timestamp", Family::time},
                                             {TIMESTAMPTZOID, "timestamptz", Family::time},
                                             {INTERVALOID, "interval", Family::time}}};

// A month is 30 days, as it is when SQL compares intervals.
std::int64_t microseconds_of(const Interval& span) {
#if PG_VERSION_NUM >= 170000
    if (INTERVAL_NOT_FINITE(&span)) return span.time;
#endif
    const __int128_t days = __int128_t{span.month} * DAYS_PER_MONTH + span.day;
    const __int128_t total = days * USECS_PER_DAY + span.time;
    if (total > INT64_MIN && total < INT64_MAX) return static_cast<std::int64_t>(total);
    throw Error(sqlstate::numeric_value_out_of_range,
                {.message = "an interval of more than 292,000 years is too long for a model",
                 .hint = "Make such values NULL in a view."});
}

std::string interval_text(std::int64_t microseconds) {
    Interval span{microseconds % USECS_PER_DAY, static_cast<int32>(microseconds / USECS_PER_DAY),
                  0};
#if PG_VERSION_NUM >= 170000
    if (TIMESTAMP_NOT_FINITE(microseconds)) return microseconds < 0 ? "-infinity" : "infinity";
#endif
    const pg::PlainSettings plain;
    return pg::guard(
        [&] { return DatumGetCString(DirectFunctionCall1(interval_out, PointerGetDatum(&span))); });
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

Datum as_numeric(const ColumnType& type, Datum value) {
    return type.is_whole() ? NumericGetDatum(pg::call(int64_to_numeric, type.whole(value))) : value;
}

}  // namespace

const ColumnType* ColumnType::of(Oid type) {
    const Oid base = pg::call(getBaseType, type);
    const auto* found = std::ranges::find(kTypes, base, &ColumnType::oid);
    if (found != kTypes.end()) return found;
    const char category = pg::call(TypeCategory, base);
    const bool is_text =
        category == TYPCATEGORY_STRING || category == TYPCATEGORY_ENUM || base == CHAROID;
    return is_text ? kTypes.data() : nullptr;
}

const ColumnType* ColumnType::named(std::string_view name) {
    const auto* found = std::ranges::find(kTypes, name, &ColumnType::name);
    return found != kTypes.end() ? found : nullptr;
}

bool ColumnType::has_nan() const { return is_float() || oid == NUMERICOID; }

double ColumnType::position(Datum stored) const {
    if (oid != INTERVALOID) return number(plain(stored));
    const Interval& span = *DatumGetIntervalP(stored);
#if PG_VERSION_NUM >= 170000
    if (INTERVAL_NOT_FINITE(&span)) return std::copysign(HUGE_VAL, span.time);
#endif
    const double days = static_cast<double>(span.month) * DAYS_PER_MONTH + span.day;
    return days * USECS_PER_DAY + static_cast<double>(span.time);
}

Datum ColumnType::plain(Datum stored) const {
    if (oid == INTERVALOID) return Int64GetDatum(microseconds_of(*DatumGetIntervalP(stored)));
    if (oid != MONEYOID) return stored;
    return pg::guard([&] { return DirectFunctionCall1(cash_numeric, stored); });
}

bool ColumnType::is_nan(Datum value) const {
    if (oid == FLOAT4OID) return std::isnan(DatumGetFloat4(value));
    if (oid == FLOAT8OID) return std::isnan(DatumGetFloat8(value));
    if (oid != NUMERICOID) return false;
    // Its first 16 bits on disk, which pg_upgrade keeps fixed.
    constexpr std::uint16_t kNumericNan = 0xC000;
    std::uint16_t head = 0;
    std::memcpy(&head, pg::detoasted_bytes(value).data(), sizeof head);
    return head == kNumericNan;
}

std::int64_t ColumnType::whole(Datum value) const {
    if (oid == INT2OID) return DatumGetInt16(value);
    return oid == INT4OID || oid == DATEOID ? DatumGetInt32(value) : DatumGetInt64(value);
}

double ColumnType::number(Datum value) const {
    if (is_float()) return oid == FLOAT4OID ? DatumGetFloat4(value) : DatumGetFloat8(value);
    if (!is_whole()) {
        return pg::guard(
            [&] { return DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, value)); });
    }
    const std::int64_t count = whole(value);
    const bool infinite = family == Family::date
                              ? DATE_NOT_FINITE(count)
                              : family == Family::time && TIMESTAMP_NOT_FINITE(count);
    return infinite ? std::copysign(HUGE_VAL, count) : static_cast<double>(count);
}

Datum ColumnType::nearest(double number) const {
    if (!is_whole()) return parse(float_text(number));
    const double most = oid == DATEOID   ? DATE_END_JULIAN - POSTGRES_EPOCH_JDATE - 1
                        : oid == TIMEOID ? USECS_PER_DAY
                                         : 9.2e18;
    const double least = oid == DATEOID                      ? -POSTGRES_EPOCH_JDATE
                         : oid == TIMEOID                    ? 0
                         : is_number() || oid == INTERVALOID ? -most
                                                             : MIN_TIMESTAMP;
    return Int64GetDatum(std::llround(std::clamp(number, least, most)));
}

// Numbers of two types are converted as SQL would convert them.
bool ColumnType::at_most(Datum value, const ColumnType& other, Datum limit) const {
    if (is_float() || other.is_float()) return number(value) <= other.number(limit);
    if (is_whole() && other.is_whole()) return whole(value) <= other.whole(limit);
    const Datum a = as_numeric(*this, value);
    const Datum b = as_numeric(other, limit);
    return pg::guard([&] { return DatumGetBool(DirectFunctionCall2(numeric_le, a, b)); });
}

Datum ColumnType::parse(const std::string& text) const {
    const pg::PlainSettings settings;
    const Datum value = pg::guard([&] {
        Oid input = InvalidOid;
        Oid parameter = InvalidOid;
        getTypeInputInfo(oid == MONEYOID ? NUMERICOID : oid, &input, &parameter);
        return OidInputFunctionCall(input, const_cast<char*>(text.c_str()), parameter, -1);
    });
    return oid == MONEYOID ? value : plain(value);
}

std::string ColumnType::text(Datum value) const {
    if (oid == FLOAT4OID) return float_text(DatumGetFloat4(value));
    if (oid == FLOAT8OID) return float_text(DatumGetFloat8(value));
    if (oid == INTERVALOID) return interval_text(whole(value));
    if (is_integer()) return std::to_string(whole(value));
    return pg::guard([&] {
        if (!is_whole()) return DatumGetCString(DirectFunctionCall1(numeric_out, value));
        const int utc = 0;
        return JsonEncodeDateTime(nullptr, value, oid, &utc);
    });
}

std::string number_text(double value) { return float_text(value + 0.0); }

double rounded(double value, int digits) {
    std::array<char, 32> text{};
    const char* end = std::to_chars(text.data(), text.data() + text.size(), value,
                                    std::chars_format::scientific, std::clamp(digits, 1, 17) - 1)
                          .ptr;
    std::from_chars(text.data(), end, value);
    return value;
}

}  // namespace quarry::source
