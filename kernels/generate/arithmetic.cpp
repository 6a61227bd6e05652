// Arithmetic and conversions, which fail where SQL's would.
#include "kernels/generate/decimal.h"
#include "kernels/generate/step.h"

namespace quarry::generate {
namespace {

using Whole = std::int64_t;

[[noreturn]] void out_of_range(const std::string& value, std::string_view type) {
    throw Error(sqlstate::numeric_value_out_of_range,
                {concat("value ", value, " is out of range for type ", type)});
}

[[noreturn]] void throw_zero() { throw Error(sqlstate::division_by_zero, {"division by zero"}); }

double finite(double x) {
    if (!std::isfinite(x)) throw_overflow();
    return x;
}

Whole sum(Whole a, Whole b) {
    if (__builtin_add_overflow(a, b, &a)) throw_overflow();
    return a;
}
double sum(double a, double b) { return finite(a + b); }
Decimal sum(Decimal a, Decimal b) { return a + b; }

Whole difference(Whole a, Whole b) {
    if (__builtin_sub_overflow(a, b, &a)) throw_overflow();
    return a;
}
double difference(double a, double b) { return finite(a - b); }
Decimal difference(Decimal a, Decimal b) { return a + -b; }

Whole product(Whole a, Whole b) {
    if (__builtin_mul_overflow(a, b, &a)) throw_overflow();
    return a;
}
double product(double a, double b) { return finite(a * b); }
Decimal product(Decimal a, Decimal b) { return a * b; }

Whole quotient(Whole a, Whole b) {
    if (b == 0) throw_zero();
    return b == -1 ? difference(Whole{0}, a) : a / b;
}
double quotient(double a, double b) {
    if (b == 0) throw_zero();
    return finite(a / b);
}
Decimal quotient(Decimal a, Decimal b) {
    return Decimal::of(quotient(a.real(), b.real()), Rounding::nearest);
}

template <typename T>
void combine(const Step& step) {
    T* results = step.out.as<T>();
    const T* a = step.in[0].as<T>();
    const T* b = step.in[1].as<T>();
    const auto with = [&](auto function) {
        step.each([&](std::size_t i) { results[i] = function(a[i], b[i]); });
    };
    switch (step.instruction.op) {
        case Op::add:
            return with([](T x, T y) { return sum(x, y); });
        case Op::subtract:
            return with([](T x, T y) { return difference(x, y); });
        case Op::multiply:
            return with([](T x, T y) { return product(x, y); });
        case Op::divide:
            return with([](T x, T y) { return quotient(x, y); });
        case Op::least:
            return with([](T x, T y) { return y < x ? y : x; });
        default:
            return with([](T x, T y) { return x < y ? y : x; });
    }
}

// Ties go to the even number. Unlike rint and floor, this is no call on a plain x86-64.
Whole whole_of(double x, Rounding rounding) {
    if (!(x >= -0x1p63 && x < 0x1p63)) out_of_range(shown(x), "bigint");
    const double rounder = std::fabs(x) < 0x1p52 ? std::copysign(0x1p52, x) : 0;
    const double nearest = (x + rounder) - rounder;
    return static_cast<Whole>(nearest) - (rounding == Rounding::down && nearest > x ? 1 : 0);
}

Whole whole_of(Decimal x, Rounding rounding) {
    const Decimal rounded = x.rounded(0, rounding);
    const auto whole = static_cast<Whole>(rounded.coefficient);
    if (rounded.scale != 0 || whole != rounded.coefficient) out_of_range(shown(x.real()), "bigint");
    return whole;
}

void to_decimal(const Step& step) {
    const auto rounding = static_cast<Rounding>(step.instruction.numbers[0]);
    const Whole precision = step.instruction.numbers[1];
    const Whole scale = step.instruction.numbers[2];
    const auto checked = [&](Decimal x) {
        if (x.below_power(precision - scale)) return x;
        out_of_range(x.below_power(30) ? x.text() : shown(x.real()),
                     concat("numeric(", precision, ",", scale, ")"));
    };
    const auto fitted = [&](Decimal x) {
        return precision == 0 ? x : checked(x.rounded(scale, rounding));
    };
    if (precision == 0 && step.in_kind == Kind::whole)
        return step.map<Whole>([](Whole x) { return Decimal{x, 0}; });
    // Most values need no rounding, and fit both the column and 64 bits.
    const auto power = [](Whole digits) {
        Whole x = 1;
        for (; digits > 0; --digits) x *= 10;
        return x;
    };
    const bool is_short = precision > 0 && precision <= 18 && scale >= 0 && scale <= precision;
    const Whole limit = is_short ? power(precision) : 0;
    const Whole unit = is_short ? power(scale) : 1;
    if (step.in_kind == Kind::whole) {
        return step.map<Whole>([&, most = limit / unit](Whole x) {
            return x > -most && x < most ? Decimal{x * unit, scale} : fitted({x, 0});
        });
    }
    if (step.in_kind == Kind::decimal) {
        return step.map<Decimal>([&](Decimal x) {
            return x.scale == scale && x.coefficient > -limit && x.coefficient < limit ? x
                                                                                       : fitted(x);
        });
    }
    step.map<double>([&](double x) {
        return precision == 0 ? Decimal::of(x, rounding) : checked(Decimal::of(x, scale, rounding));
    });
}

}  // namespace

void throw_overflow() {
    throw Error(sqlstate::numeric_value_out_of_range, {"value out of range: overflow"});
}

void calculate(const Step& step) {
    const Whole m = step.instruction.numbers[0];
    const Whole n = step.instruction.numbers[1];
    const auto whole = [&](auto x) { return whole_of(x, static_cast<Rounding>(m)); };
    switch (step.instruction.op) {
        case Op::remainder:
            return step.each([&](std::size_t i) {
                const Whole a = step.in[0].as<Whole>()[i];
                const Whole b = step.in[1].as<Whole>()[i];
                if (b == 0) throw_zero();
                step.out.as<Whole>()[i] = b == -1 ? 0 : a % b;
            });
        case Op::floor_divide:
            return step.map<Whole>([&](Whole x) { return x / m - (x % m < 0 ? 1 : 0); });
        case Op::floor_modulo:
            return step.map<Whole>([&](Whole x) { return x % m + (x % m < 0 ? m : 0); });
        case Op::to_real:
            if (step.in_kind == Kind::decimal) {
                return step.map<Decimal>([](Decimal x) { return finite(x.real()); });
            }
            return step.map<Whole>([](Whole x) { return static_cast<double>(x); });
        case Op::to_single:
            return step.map<double>([](double x) {
                // From here on, the nearest float32 is infinity.
                if (std::fabs(x) >= 0x1.ffffffp127) out_of_range(shown(x), "real");
                return static_cast<double>(static_cast<float>(x));
            });
        case Op::to_whole:
            return step.in_kind == Kind::real ? step.map<double>(whole) : step.map<Decimal>(whole);
        case Op::to_decimal:
            return to_decimal(step);
        case Op::check:
            return step.map<Whole>([&](Whole x) {
                if (x < m || x > n) out_of_range(std::to_string(x), step.data);
                return x;
            });
        default:
            if (step.in_kind == Kind::whole) return combine<Whole>(step);
            return step.in_kind == Kind::real ? combine<double>(step) : combine<Decimal>(step);
    }
}

}  // namespace quarry::generate
