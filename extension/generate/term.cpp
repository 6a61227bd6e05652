#include "extension/generate/term.h"

#include <algorithm>

#include "extension/generate/evaluator.h"
#include "extension/generate/range.h"
#include "extension/pg/keys.h"
#include "extension/pg/relation.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <pgtime.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

using Form = Expression::Form;

constexpr std::int64_t kSecond = USECS_PER_SEC;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::int64_t length_of(const Interval& interval, const std::string& text) {
    if (const std::optional<std::int64_t> length = fixed_length(interval)) return *length;
    throw invalid(concat("the interval ", excerpt(text), " has no fixed length"),
                  "Give it in days or smaller units.");
}

// Whether the kernels' text or Datums stand for a type such as jsonb, which has operators of its
// own.
bool is_opaque(const Term& term) {
    return term.oid != InvalidOid && type_of(term.oid) == Type::text && term.oid != TEXTOID &&
           term.oid != VARCHAROID;
}

std::optional<Term::Range> range_of(Op op, const Term& a, const Term& b) {
    if (!a.range || !b.range || (op != Op::add && op != Op::subtract)) return std::nullopt;
    Term::Range sum{};
    const bool overflow = op == Op::add
                              ? __builtin_add_overflow(a.range->low, b.range->low, &sum.low) ||
                                    __builtin_add_overflow(a.range->high, b.range->high, &sum.high)
                              : __builtin_sub_overflow(a.range->low, b.range->high, &sum.low) ||
                                    __builtin_sub_overflow(a.range->high, b.range->low, &sum.high);
    return overflow ? std::nullopt : std::optional(sum);
}

}  // namespace

Oid oid_of(Type type) {
    switch (type) {
        case Type::boolean:
            return BOOLOID;
        case Type::date:
            return DATEOID;
        case Type::timestamp:
            return TIMESTAMPOID;
        case Type::timestamptz:
            return TIMESTAMPTZOID;
        case Type::time:
            return TIMEOID;
        case Type::interval:
            return INTERVALOID;
        default:
            return TEXTOID;
    }
}

Type type_of(Oid type) {
    if (type == INT2OID || type == INT4OID || type == INT8OID || type == FLOAT4OID ||
        type == FLOAT8OID || type == NUMERICOID) {
        return Type::number;
    }
    for (const Type known : {Type::boolean, Type::date, Type::timestamp, Type::timestamptz,
                             Type::time, Type::interval}) {
        if (type == oid_of(known)) return known;
    }
    return Type::text;
}

const char* described(Type type) {
    constexpr std::array names{
        "NULL",        "text",        "a boolean", "a number",    "a date",
        "a timestamp", "a timestamp", "a time",    "an interval", "a value of this type",
        "text",        "a uuid",      "bytes",     "a vector",    "an array"};
    return names.at(static_cast<std::size_t>(type));
}

std::optional<std::int64_t> fixed_length(const Interval& interval) {
    std::int64_t length = 0;
    const bool fixed = interval.month == 0 &&
                       !__builtin_mul_overflow(interval.day, kDay, &length) &&
                       !__builtin_add_overflow(length, interval.time, &length);
    return fixed ? std::optional(length) : std::nullopt;
}

Error mismatch(std::string message, std::string hint) {
    return {sqlstate::datatype_mismatch, {std::move(message), {}, std::move(hint)}};
}

Datum read_literal(const std::string& text, Oid type, std::int32_t modifier) {
    pg::check_interrupts();
    return pg::guard([&] {
        Oid input = InvalidOid;
        Oid parameter = InvalidOid;
        getTypeInputInfo(type, &input, &parameter);
        return OidInputFunctionCall(input, pstrdup(text.c_str()), parameter, modifier);
    });
}

Term Terms::whole(std::int64_t x) const {
    return {.type = Type::number, .value = builder_.whole(x), .range = Term::Range{x, x}};
}

// As in SQL, digits alone are an integer, and other numbers are exact.
Term Terms::number(const std::string& text) const {
    std::string digits = text;
    std::erase(digits, '_');
    const std::optional<Decimal> exact = Decimal::parse(digits);
    if (!exact) {
        return {Type::number, builder_.real(DatumGetFloat8(read_literal(text, FLOAT8OID, -1)))};
    }
    const auto small = static_cast<std::int64_t>(exact->coefficient);
    if (digits.find_first_of(".eE") == std::string::npos && small == exact->coefficient) {
        return whole(small);
    }
    return {Type::number, builder_.decimal(*exact)};
}

Term Terms::read(const std::string& text, Type type, std::int32_t modifier) const {
    if (type == Type::text) return {type, builder_.text(text)};
    if (type == Type::number) return number(text);
    if (type > Type::text)
        throw mismatch(concat(excerpt(text), " cannot be mixed with ", described(type)));
    const Datum datum = read_literal(text, oid_of(type), modifier);
    if (type == Type::interval) {
        return {type, builder_.whole(length_of(*reinterpret_cast<const Interval*>(datum), text))};
    }
    const std::int64_t x = type == Type::boolean ? DatumGetBool(datum)
                           : type == Type::date  ? DatumGetInt32(datum)
                                                 : DatumGetInt64(datum);
    if (type == Type::date ? x == INT32_MIN || x == INT32_MAX : TIMESTAMP_NOT_FINITE(x)) {
        throw invalid(concat("nothing can be calculated from ", excerpt(text)));
    }
    return {type, builder_.whole(x)};
}

Term Terms::constant(const Expression& constant) const {
    if (constant.form == Form::null) return {Type::null, builder_.null(Kind::whole)};
    Term literal{Type::literal, builder_.whole(0),
                 std::make_shared<std::vector<std::string>>(1, constant.text)};
    if (constant.type == InvalidOid) {
        if (constant.form == Form::boolean) return read(constant.text, Type::boolean);
        if (constant.form == Form::string) return literal;
        // One with too many digits may still fit a numeric column.
        const bool exact = Decimal::parse(constant.text).has_value();
        literal.meant = Type::number;
        return exact ? number(constant.text) : literal;
    }
    std::int32_t modifier = constant.modifier;
    const Oid base = pg::call(getBaseTypeAndTypmod, constant.type, &modifier);
    const Datum datum = read_literal(constant.text, base, modifier);
    literal.meant = type_of(base);
    if (base == FLOAT8OID) return {Type::number, builder_.real(DatumGetFloat8(datum))};
    literal.oid = base;
    if (base == INTERVALOID && reinterpret_cast<const Interval*>(datum)->month != 0) {
        literal.literals = std::make_shared<std::vector<std::string>>(1, pg::text_of(datum, base));
        return literal;
    }
    // Infinity can be stored, though not calculated with.
    if (literal.meant == Type::text || (literal.meant == column_ && modifier < 0)) return literal;
    return read(constant.text, literal.meant, modifier);
}

Type Terms::guess(const std::string& text) const {
    const std::size_t digits = std::ranges::find_if_not(text, is_digit) - text.begin();
    const char next = digits < text.size() ? text[digits] : '\0';
    if (Decimal::parse(text)) return Type::number;
    if (digits >= 4 && next == '-') {
        if (column_ == Type::timestamptz) return column_;
        return text.size() <= digits + 6 && column_ != Type::timestamp ? Type::date
                                                                       : Type::timestamp;
    }
    if (digits > 0 && next == ':') return column_ == Type::interval ? column_ : Type::time;
    const bool units = digits > 0 && (next == ' ' || next == '.') && !is_digit(text.back());
    if (units) return Type::interval;
    return is_temporal(column_) ? column_ : Type::number;
}

Term Terms::settled(const Term& term) const {
    if (term.type == Type::null) return as(term, Type::number);
    if (term.type == Type::datum && type_of(term.oid) != Type::text)
        return evaluator_.lower(*this, term);
    if (term.type != Type::literal) return term;
    if (term.meant != Type::literal) return as(term, term.meant);
    Type type = guess(term.literals->front());
    for (const std::string& text : *term.literals) {
        if (is_moment(type) && is_moment(guess(text))) type = std::max(type, guess(text));
    }
    return as(term, type);
}

// Adds or subtracts the offset of the session's time zone, from a table of its changes. A local
// time that is skipped or repeated is read as PostgreSQL reads it.
Register Terms::shift_zone(Register moment, Op direction) const {
    constexpr pg_time_t epoch = pg_time_t{POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE} * SECS_PER_DAY;
    constexpr pg_time_t year = SECS_PER_YEAR;
    std::vector<double> changes;
    std::vector<std::int64_t> offsets;
    for (pg_time_t now = epoch - 300 * year; now < epoch + 1000 * year;) {
        long before = 0;
        long after = 0;
        int summer = 0;
        pg_time_t change = 0;
        const int found = pg_next_dst_boundary(&now, &before, &summer, &change, &after, &summer,
                                               session_timezone);
        if (offsets.empty()) offsets.push_back(before * kSecond);
        if (found != 1 || change <= now) break;
        changes.push_back(static_cast<double>(change - epoch + (direction == Op::add ? 0 : after)));
        offsets.push_back(after * kSecond);
        now = change;
    }
    const Register period =
        builder_.bucket(builder_.floor(Op::floor_divide, moment, kSecond), changes);
    return builder_.combine(direction, moment,
                            builder_.table(period, std::span<const std::int64_t>(offsets)));
}

Term Terms::as_moment(const Term& term, Type type) const {
    Register local = term.value;
    if (term.type == Type::date)
        local = builder_.combine(Op::multiply, local, builder_.whole(kDay));
    if (term.type == Type::timestamptz) local = shift_zone(local, Op::add);
    if (type == Type::date) return {type, builder_.floor(Op::floor_divide, local, kDay)};
    if (type == Type::time) return {type, builder_.floor(Op::floor_modulo, local, kDay)};
    return {type, type == Type::timestamptz ? shift_zone(local, Op::subtract) : local};
}

Term Terms::as(const Term& term, Type type) const {
    if (term.type == type) return term;
    if (term.type == Type::datum) return as(evaluator_.lower(*this, term), type);
    if (term.type == Type::null && type != Type::array) {
        return {type, builder_.null(type >= Type::text ? Kind::bytes : Kind::whole)};
    }
    if (term.type == Type::literal) {
        std::vector<Term> values;
        for (const std::string& text : *term.literals) {
            values.push_back(as(read(text, is_temporal(term.meant) ? term.meant : type), type));
        }
        unify(values);
        std::vector<Register> options(values.size());
        std::ranges::transform(values, options.begin(), &Term::value);
        return {type, builder_.select(term.value, options)};
    }
    if (is_moment(term.type) && (is_moment(type) || type == Type::time))
        return as_moment(term, type);
    if (term.type == Type::number && type == Type::interval) {
        const Register length = builder_.combine(Op::multiply, term.value, builder_.whole(kDay));
        return {type, builder_.convert(length, Kind::whole, term.rounding())};
    }
    if (term.type == Type::interval && type == Type::number) {
        return {type, builder_.combine(Op::divide, term.value, builder_.real(kDay))};
    }
    if (term.type == Type::time && type == Type::interval) return {type, term.value};
    if (term.type == Type::boolean && type == Type::number) {
        return {.type = type, .value = term.value, .range = Term::Range{0, 1}};
    }
    throw mismatch(concat(described(term.type), " cannot be used as ", described(type)));
}

void Terms::unify(std::span<Term> terms) const {
    for (Term& term : terms) {
        if (term.type != Type::datum) continue;
        if (type_of(term.oid) == Type::text || term.oid == INTERVALOID)
            return evaluator_.unify(*this, terms);
        term = settled(term);
    }
    Type type = Type::null;
    for (const Term& term : terms) type = std::max(type, term.type);
    if (type <= Type::literal) return;
    for (const Term& term : terms) {
        if (term.type == Type::literal && is_moment(type) && is_moment(settled(term).type)) {
            type = std::max(type, settled(term).type);
        }
    }
    Kind kind = Kind::whole;
    for (Term& term : terms) {
        term = as(term, type);
        if (kind != Kind::real && builder_[term.value].kind != Kind::whole) {
            kind = builder_[term.value].kind;
        }
    }
    if (type != Type::number || kind == Kind::whole) return;
    for (Term& term : terms) {
        term.value = builder_.convert(term.value, kind);
        term.range = std::nullopt;
        term.oid = InvalidOid;
    }
}

Term Terms::calculate(Op op, const Term& a, const Term& b) const {
    return {.type = Type::number,
            .value = builder_.combine(op, a.value, b.value),
            .range = range_of(op, a, b)};
}

// A number is days. A date stays one only under whole days.
Term Terms::shift(Op op, const Term& start, const Term& step) const {
    if (start.type == Type::date && step.type == Type::number &&
        builder_[step.value].kind == Kind::whole) {
        return {Type::date, builder_.combine(op, start.value, step.value)};
    }
    const Term from = as(start, start.type == Type::date ? Type::timestamp : start.type);
    const Register sum = builder_.combine(op, from.value, as(step, Type::interval).value);
    return {from.type, from.type == Type::time ? builder_.floor(Op::floor_modulo, sum, kDay) : sum};
}

bool Terms::has_months(const Term& term) const {
    return term.type == Type::literal &&
           std::ranges::any_of(*term.literals, [&](const std::string& text) {
               return (term.meant == Type::literal ? guess(text) : term.meant) == Type::interval &&
                      reinterpret_cast<const Interval*>(read_literal(text, INTERVALOID, -1))
                              ->month != 0;
           });
}

// SQL has no days as numbers, and no arithmetic on booleans.
bool Terms::needs_sql(char symbol, const Term& left, const Term& right) const {
    if (is_opaque(left) || is_opaque(right) || has_months(left) || has_months(right)) return true;
    if (left.type != Type::datum && right.type != Type::datum) return false;
    const auto meaning = [&](const Term& term) {
        return term.type == Type::datum     ? type_of(term.oid)
               : term.type == Type::literal ? settled(term).type
                                            : term.type;
    };
    const Type a = meaning(left);
    const Type b = meaning(right);
    const bool days = (symbol == '+' || symbol == '-') &&
                      (a == Type::number ? is_temporal(b) : is_temporal(a) && b == Type::number);
    return !days && a != Type::boolean && b != Type::boolean;
}

Term Terms::join(const Term& left, const Term& right) const {
    const auto is_text = [](const Term& term) {
        return !is_opaque(term) && (term.type == Type::text ||
                                    (term.type == Type::literal &&
                                     (term.meant == Type::literal || term.meant == Type::text)));
    };
    if (!is_text(left) || !is_text(right)) return evaluator_.operate(*this, "||", left, right);
    const Register first = as(left, Type::text).value;
    return {Type::text, builder_.join(first, as(right, Type::text).value)};
}

// Kernels take integers alone.
Term Terms::remainder(const Term& left, const Term& right) const {
    const auto is_integer = [&](const Term& term) {
        return term.type == Type::datum
                   ? pg::is_integer(term.oid)
                   : term.type == Type::number && builder_[term.value].kind == Kind::whole;
    };
    if (!is_integer(left) || !is_integer(right)) return evaluator_.operate(*this, "%", left, right);
    const Term dividend = settled(left);
    Term result = calculate(Op::remainder, dividend, settled(right));
    if (right.range && right.range->low > 0)
        result.range = {1 - right.range->high, right.range->high - 1};
    return result;
}

Term Terms::operate(char symbol, const Term& left, const Term& right) const {
    if (symbol == '%') return remainder(left, right);
    if (needs_sql(symbol, left, right)) {
        const auto typed = [&](Term term) {
            if (has_months(term)) term.oid = INTERVALOID;
            return term;
        };
        return evaluator_.operate(*this, {symbol}, typed(left), typed(right));
    }
    const Op op = symbol == '+'   ? Op::add
                  : symbol == '-' ? Op::subtract
                  : symbol == '*' ? Op::multiply
                                  : Op::divide;
    const auto operand = [&](const Term& term) {
        const Term own = settled(term);
        return own.type == Type::boolean ? as(own, Type::number) : own;
    };
    std::array pair{operand(left), operand(right)};
    auto& [a, b] = pair;
    if (a.type == Type::number && b.type == Type::number) return calculate(op, a, b);

    // The point in time comes first, then the interval, then the number.
    const auto rank = [](Type type) { return type == Type::number ? Type::array : type; };
    if ((op == Op::add || op == Op::multiply) && rank(b.type) < rank(a.type)) std::swap(a, b);
    if (op == Op::subtract && a.type == Type::number && b.type == Type::interval) a = as(a, b.type);

    if (op == Op::multiply || op == Op::divide) {
        if (a.type == Type::interval && b.type == Type::number) {
            return {a.type, builder_.convert(builder_.combine(op, a.value, b.value), Kind::whole)};
        }
    } else if (op == Op::subtract &&
               (is_moment(a.type) ? is_moment(b.type) : a.type == Type::time && b.type == a.type)) {
        unify(pair);
        return {a.type == Type::date ? Type::number : Type::interval,
                builder_.combine(op, a.value, b.value)};
    } else if (is_temporal(a.type) &&
               (b.type == Type::number || b.type == Type::interval || b.type == Type::time)) {
        return shift(op, a, b);
    }
    throw mismatch(concat("there is no operator ", symbol, " for ", described(operand(left).type),
                          " and ", described(operand(right).type)));
}

}  // namespace quarry::generate
