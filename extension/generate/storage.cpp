#include "extension/generate/storage.h"

#include <algorithm>

#include "extension/generate/evaluator.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <datatype/timestamp.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

Term with(Term term, Register value) {
    term.value = value;
    return term;
}

Term checked(const Terms& terms, const Term& term, Term::Range range, std::string_view type) {
    if (term.range && term.range->low >= range.low && term.range->high <= range.high) return term;
    return with(term, terms.builder().check(term.value, range.low, range.high, type));
}

Term as_integer(const Terms& terms, const Term& term, Oid type) {
    Term whole{Type::number, terms.builder().convert(term.value, Kind::whole, term.rounding())};
    whole.range = term.range;
    if (type == INT2OID) return checked(terms, whole, {INT16_MIN, INT16_MAX}, "smallint");
    if (type == INT4OID) return checked(terms, whole, {INT32_MIN, INT32_MAX}, "integer");
    return whole;
}

// Constant bounds of uniform() are first drawn in to the float32s that lie within them.
Term as_single(const Terms& terms, const Term& term) {
    Builder& builder = terms.builder();
    Register x = builder.convert(term.value, Kind::real);
    const auto bound = [&](Register end) {
        const std::optional<double> known =
            builder[end].kind == Kind::real ? builder.known<double>(end) : std::nullopt;
        return known && std::fabs(*known) < 3e38 ? known : std::nullopt;
    };
    if (const auto high = term.half_open ? bound(term.half_open->high) : std::nullopt) {
        const auto near = static_cast<float>(*high);
        x = builder.combine(Op::least, x,
                            builder.real(near < *high ? near : std::nextafter(near, -HUGE_VALF)));
    }
    if (const auto low = term.half_open ? bound(term.half_open->low) : std::nullopt) {
        const auto near = static_cast<float>(*low);
        x = builder.combine(Op::greatest, x,
                            builder.real(near >= *low ? near : std::nextafter(near, HUGE_VALF)));
    }
    return {Type::number, builder.add({Op::to_single, Kind::real, {x, kNoRegister, kNoRegister}})};
}

Term as_numeric(const Terms& terms, const Term& term, const ColumnType& column) {
    const ColumnType::Digits digits = column.digits().value_or(ColumnType::Digits{0, 0});
    return {Type::number, terms.builder().add({Op::to_decimal,
                                               Kind::decimal,
                                               {term.value, kNoRegister, kNoRegister},
                                               {static_cast<std::int64_t>(term.rounding()),
                                                digits.precision, digits.scale}})};
}

Term as_number(const Terms& terms, const Term& term, const ColumnType& column) {
    if (column.base == NUMERICOID) return as_numeric(terms, term, column);
    if (column.base == FLOAT4OID) return as_single(terms, term);
    if (column.base == FLOAT8OID)
        return {Type::number, terms.builder().convert(term.value, Kind::real)};
    return as_integer(terms, term, column.base);
}

// To the digits of a second that timestamp(p) or time(p) keeps.
Term with_precision(const Terms& terms, const Term& term, Rounding rounding, std::int64_t unit) {
    if (unit == 1) return term;
    Builder& builder = terms.builder();
    const Register raised = builder.combine(
        Op::add, term.value, builder.whole(rounding == Rounding::down ? 0 : unit / 2));
    return {term.type, builder.combine(Op::multiply, builder.floor(Op::floor_divide, raised, unit),
                                       builder.whole(unit))};
}

Oid own_type(const Terms& terms, const Term& term) {
    switch (term.type) {
        case Type::number: {
            const Kind kind = terms.builder()[term.value].kind;
            return kind == Kind::whole ? INT8OID : kind == Kind::real ? FLOAT8OID : NUMERICOID;
        }
        case Type::uuid:
            return UUIDOID;
        case Type::bytes:
            return BYTEAOID;
        case Type::vector:
            return FLOAT4ARRAYOID;
        default:
            return oid_of(term.type);
    }
}

Stored keep(const Terms& terms, Term term) {
    if (term.type == Type::date) {
        term = checked(terms, term,
                       {DATETIME_MIN_JULIAN - POSTGRES_EPOCH_JDATE,
                        DATE_END_JULIAN - POSTGRES_EPOCH_JDATE - 1},
                       "date");
    } else if (is_moment(term.type)) {
        term = checked(terms, term, {MIN_TIMESTAMP, END_TIMESTAMP - 1}, "timestamp");
    } else if (term.type == Type::time) {
        term = checked(terms, term, {0, kDay}, "time");
    }
    const Oid type = own_type(terms, term);
    return {std::move(term), type};
}

Stored store_literals(const Term& term, const ColumnType& column) {
    Stored stored{term, column.base, column.base_modifier};
    for (const std::string& text : *term.literals) {
        stored.literals.push_back(read_literal(text, column.base, column.base_modifier));
    }
    stored.term.meant = type_of(column.base);
    if (column.digits()) {
        auto rounded = std::make_shared<std::vector<std::string>>();
        for (const Datum number : stored.literals) {
            rounded->emplace_back(DatumGetCString(
                pg::call(DirectFunctionCall1Coll, numeric_out, InvalidOid, number)));
        }
        stored.term.literals = std::move(rounded);
    }
    return stored;
}

Stored store_array(const Terms& terms, const Term& term, const std::optional<ColumnType>& element) {
    Stored stored{term, InvalidOid};
    auto kept = std::make_shared<std::vector<Term>>();
    for (const Term& each : *term.elements) {
        stored.elements.push_back(store(terms, each, element));
        kept->push_back(stored.elements.back().term);
    }
    stored.term.elements = std::move(kept);
    // A NULL among literals has no say.
    Oid type = element ? element->base : TEXTOID;
    for (const Stored& each : stored.elements) {
        if (each.term.type != Type::null) type = each.type;
    }
    stored.type = pg::call(get_array_type, type);
    if (stored.type == InvalidOid) throw mismatch("generated arrays cannot be nested");
    return stored;
}

}  // namespace

ColumnType::ColumnType(Oid oid, std::int32_t modifier)
    : oid(oid), modifier(modifier), base(oid), base_modifier(modifier) {
    base = pg::call(getBaseTypeAndTypmod, oid, &base_modifier);
}

std::optional<ColumnType> ColumnType::element() const {
    const Oid type = pg::call(get_element_type, base);
    return type == InvalidOid ? std::nullopt : std::optional(ColumnType(type, base_modifier));
}

Type ColumnType::literal_type() const { return type_of(element().value_or(*this).base); }

// The scale is an 11-bit signed number.
std::optional<ColumnType::Digits> ColumnType::digits() const {
    if (base != NUMERICOID || base_modifier < VARHDRSZ) return std::nullopt;
    const std::int32_t packed = base_modifier - VARHDRSZ;
    return Digits{packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024};
}

std::optional<int> ColumnType::length() const {
    if ((base != VARCHAROID && base != BPCHAROID) || base_modifier < VARHDRSZ) return std::nullopt;
    return base_modifier - VARHDRSZ;
}

std::int64_t ColumnType::tick() const {
    if (base != TIMESTAMPOID && base != TIMESTAMPTZOID && base != TIMEOID) return 1;
    std::int64_t tick = 1;
    for (int digits = base_modifier; digits >= 0 && digits < 6; ++digits) tick *= 10;
    return tick;
}

Stored store(const Terms& terms, const Term& term, const std::optional<ColumnType>& column) {
    if (term.type == Type::datum) {
        if (column && type_of(term.oid) != Type::text && !Cast::find(term.oid, -1, *column))
            return store(terms, terms.settled(term), column);
        const Term assigned = column ? terms.evaluator().assign(terms, term, *column) : term;
        return {assigned, assigned.oid, assigned.modifier};
    }
    if (term.type == Type::array)
        return store_array(terms, term, column ? column->element() : std::nullopt);
    if (term.type == Type::null || term.type == Type::literal) {
        if (!column && term.meant == Type::text && term.oid != InvalidOid && term.oid != TEXTOID)
            return store_literals(term, {term.oid, -1});
        if (!column && term.meant != Type::literal) return keep(terms, terms.settled(term));
        const ColumnType type = column.value_or(ColumnType(TEXTOID, -1));
        return term.type == Type::null ? Stored{term, type.base, type.base_modifier}
                                       : store_literals(term, type);
    }
    if (!column) return keep(terms, term);

    const Type wanted = type_of(column->base);
    if (term.endless) return {term, oid_of(term.type)};
    if (wanted == Type::number &&
        (term.type == wanted || term.type == Type::boolean || term.type == Type::interval)) {
        return {as_number(terms, terms.as(term, wanted), *column), column->base,
                column->base_modifier};
    }
    if (wanted == Type::boolean && term.type == Type::number &&
        terms.builder()[term.value].kind == Kind::whole) {
        return {{wanted, checked(terms, term, {0, 1}, "boolean").value}, BOOLOID};
    }
    if (is_temporal(wanted) && term.type < Type::text) {
        Stored stored = keep(
            terms, with_precision(terms, terms.as(term, wanted), term.rounding(), column->tick()));
        if (wanted != Type::interval) stored.modifier = column->base_modifier;
        return stored;
    }
    if (column->base == BYTEAOID && (term.type == Type::text || term.type == Type::uuid)) {
        return {term, BYTEAOID};
    }
    return keep(terms, term);
}

}  // namespace quarry::generate
