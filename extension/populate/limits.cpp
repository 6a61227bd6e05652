#include "extension/populate/limits.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <datatype/timestamp.h>
#include <utils/datetime.h>
}

namespace quarry::populate {

using generate::Type;

Spans intersection(const Spans& a, const Spans& b) {
    Spans both;
    for (auto x = a.begin(), y = b.begin(); x != a.end() && y != b.end();) {
        const Span shared{std::max(x->low, y->low), std::min(x->high, y->high)};
        if (shared.low <= shared.high) both.push_back(shared);
        ++(x->high < y->high ? x : y);
    }
    return both;
}

// Moments stay within the years 1 to 9999, and numbers have at most six decimals.
std::optional<Grid> Grid::of(const generate::ColumnType& column) {
    constexpr std::int64_t kScale = 6;
    constexpr std::int64_t kWide = 999'999'999'999'999'999;
    constexpr Span kDays{-730'119, 2'921'939};
    const Type type = generate::type_of(column.base);
    switch (column.base) {
        case INT2OID:
            return Grid{type, 0, true, {INT16_MIN, INT16_MAX}};
        case INT4OID:
            return Grid{type, 0, true, {INT32_MIN, INT32_MAX}};
        case INT8OID:
            return Grid{type};
        case FLOAT4OID:
        case FLOAT8OID:
            return Grid{type, kScale, false, {-kWide, kWide}};
        case NUMERICOID: {
            const auto digits = column.digits().value_or(generate::ColumnType::Digits{38, kScale});
            const std::int64_t scale = std::clamp<std::int64_t>(digits.scale, -18, kScale);
            std::int64_t most = 0;
            for (auto i = digits.precision - digits.scale + scale; i > 0 && most < kWide; --i)
                most = most * 10 + 9;
            return Grid{type, scale, true, {-most, most}};
        }
        case DATEOID:
            return Grid{type, 0, true, kDays};
        case TIMESTAMPOID:
        case TIMESTAMPTZOID:
            return Grid{type, 0, true, {kDays.low * SECS_PER_DAY, kDays.high * SECS_PER_DAY}};
        case TIMEOID:
            return Grid{type, 0, true, {0, SECS_PER_DAY - 1}};
        case INTERVALOID:
            return Grid{type, 0, true, {-100LL * INT32_MAX, 100LL * INT32_MAX}};
        default:
            return std::nullopt;
    }
}

std::int64_t Grid::steps(double amount) const {
    const double one = type == Type::number ? generate::Decimal{1, -scale}.real()
                       : type == Type::date ? 1
                                            : SECS_PER_DAY;
    return std::llround(amount * one);
}

std::string Grid::length(std::int64_t steps) const {
    if (type == Type::date) return concat(steps);
    if (type != Type::number) {
        return steps % SECS_PER_DAY == 0 && steps != 0
                   ? concat("interval '", steps / SECS_PER_DAY, " days'")
                   : concat("interval '", steps, " seconds'");
    }
    generate::Decimal x{steps, scale};
    while (x.scale > 0 && x.coefficient % 10 == 0) x = {x.coefficient / 10, x.scale - 1};
    return x.text();
}

// In a form that no setting changes.
std::string Grid::point(std::int64_t steps) const {
    if (type == Type::number || type == Type::interval) return length(steps);
    const auto padded = [](std::int64_t x, std::size_t digits) {
        const std::string text = concat(x);
        return std::string(digits - std::min(digits, text.size()), '0') + text;
    };
    const std::int64_t seconds = (steps % SECS_PER_DAY + SECS_PER_DAY) % SECS_PER_DAY;
    const std::string time = concat(padded(seconds / 3600, 2), ':', padded(seconds / 60 % 60, 2),
                                    ':', padded(seconds % 60, 2));
    if (type == Type::time) return concat("time '", time, "'");
    const std::int64_t days = type == Type::date ? steps : (steps - seconds) / SECS_PER_DAY;
    int year = 0;
    int month = 0;
    int day = 0;
    j2date(static_cast<int>(days + POSTGRES_EPOCH_JDATE), &year, &month, &day);
    const std::string date = concat(padded(year, 4), '-', padded(month, 2), '-', padded(day, 2));
    if (type == Type::date) return concat("date '", date, "'");
    return type == Type::timestamp ? concat("timestamp '", date, ' ', time, "'")
                                   : concat("timestamptz '", date, ' ', time, "+00'");
}

void Limits::narrow(const Limits& other) {
    spans = intersection(spans, other.spans);
    if (other.marks) {
        const Span own = marks.value_or(*other.marks);
        marks = {std::min(own.low, other.marks->low), std::max(own.high, other.marks->high)};
    }
    excluded.insert(excluded.end(), other.excluded.begin(), other.excluded.end());
    named.insert(named.end(), other.named.begin(), other.named.end());
    if (!values) values = other.values;
    if (values) {
        std::erase_if(*values, [&](const std::string& value) {
            pg::check_interrupts();
            return std::ranges::count(excluded, value) > 0 ||
                   (other.values && std::ranges::count(*other.values, value) == 0);
        });
    }
    length = {std::max(length.low, other.length.low), std::min(length.high, other.length.high)};
    null |= other.null;
}

}  // namespace quarry::populate
