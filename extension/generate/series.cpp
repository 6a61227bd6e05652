#include "extension/generate/series.h"

#include <algorithm>

namespace quarry::generate {
namespace {

Register row_number(Builder& builder) { return builder.add({Op::row}); }

// How many steps a serial must leave out, so that its first value lies beyond the table's.
std::int64_t steps_to_skip(Call& call, const Term& start, const Term& step) {
    Builder& builder = call.builder();
    const bool small_steps = start.type != Type::number && start.type != Type::date;
    if (!call.fills_column() || (step.type != Type::number && !small_steps)) return 0;
    const Register stride = small_steps ? call.terms().as(step, Type::interval).value : step.value;
    if (builder[start.value].kind != Kind::whole || builder[stride].kind != Kind::whole) return 0;
    const auto origin = builder.known<std::int64_t>(start.value);
    const auto size = builder.known<std::int64_t>(stride);
    if (!origin || !size || *size == 0) return 0;

    const std::optional<std::int64_t> bound =
        call.scope().serial_bound({start.type, *size < 0, call.has(0)});
    if (!bound) return 0;
    const __int128_t first = *origin + (__int128_t{call.scope().range.first} - 1) * *size;
    if (*size > 0 ? first > *bound : first < *bound) return 0;
    return static_cast<std::int64_t>(std::min<__int128_t>((*bound - first) / *size + 1, INT64_MAX));
}

// Each round has an order of its own.
Term permuted(Call& call, Term term, Term::Range range, Register round = kNoRegister) {
    std::int64_t size = 0;
    if (__builtin_sub_overflow(range.high, range.low, &size) || size == INT64_MAX) {
        throw invalid(concat(call.name(), " takes at most ", INT64_MAX, " values"));
    }
    term.value = call.builder().add({Op::permute,
                                     Kind::whole,
                                     {term.value, round, kNoRegister},
                                     {range.low, size + 1},
                                     call.seed()});
    term.range = range;
    return term;
}

}  // namespace

Term serial(Call& call) {
    const Terms& terms = call.terms();
    const Term start = call.has(0) ? terms.settled(call.term(0)) : terms.whole(1);
    Term step = call.has(1) ? call.term(1) : terms.whole(1);
    const bool months = terms.has_months(step);
    if (!months) step = terms.settled(step);
    const Term steps =
        terms.operate('+', {Type::number, row_number(call.builder())},
                      terms.whole((months ? 0 : steps_to_skip(call, start, step)) - 1));
    return terms.operate('+', start, terms.operate('*', step, steps));
}

// Each row has an equal part of the time, and a random moment in it.
Term timeline(Call& call) {
    const Terms& terms = call.terms();
    Builder& builder = call.builder();
    std::array ends{terms.settled(call.term(0)), terms.settled(call.term(1))};
    Type type = terms.column() == Type::timestamptz ? terms.column() : Type::timestamp;
    for (std::size_t i = 0; i < ends.size(); ++i) {
        if (!is_moment(ends[i].type)) call.refuse(i, "a date or a timestamp");
        type = std::max(type, ends[i].type);
    }
    const auto start = call.constant<std::int64_t>(0, terms.as(ends[0], type).value);
    const auto end = call.constant<std::int64_t>(1, terms.as(ends[1], type).value);
    std::int64_t length = 0;
    if (end <= start || __builtin_sub_overflow(end, start, &length))
        call.refuse(1, "later than start");
    const RowRange range =
        call.has(2) ? RowRange(call.whole_between(2, 1, INT64_MAX), 1) : call.scope().range;
    const std::int64_t rows = std::max<std::int64_t>(range.rows, 1);
    const Register place =
        builder.combine(Op::subtract, row_number(builder), builder.whole(range.first));
    // What the division leaves over is spread too.
    const Register rest = builder.convert(
        builder.combine(
            Op::multiply, place,
            builder.real(static_cast<double>(length % rows) / static_cast<double>(rows))),
        Kind::whole, Rounding::down);
    Register time = builder.combine(Op::multiply, place, builder.whole(length / rows));
    for (const Register part :
         {rest, draw_between(builder, 0, std::max<std::int64_t>(length / rows - 1, 0), call.seed()),
          builder.whole(start)})
        time = builder.combine(Op::add, time, part);
    return {.type = type,
            .value = time,
            .half_open = Term::Bounds{builder.whole(start), builder.whole(end)}};
}

Term shuffle(Call& call) {
    const Terms& terms = call.terms();
    std::array ends{terms.settled(call.term(0)), terms.settled(call.term(1))};
    terms.unify(ends);
    const auto end = [&](std::size_t i) {
        return call.constant<std::int64_t>(
            i, is_temporal(ends[i].type) ? ends[i].value : call.whole(i, ends[i]));
    };
    const Term::Range range{end(0), end(1)};
    if (range.high < range.low) call.refuse(1, "at least low");
    const RowRange rows = call.scope().range;
    const __int128_t size = __int128_t{range.high} - range.low + 1;
    Builder& builder = call.builder();
    const Register place = builder.combine(Op::subtract, row_number(builder), builder.whole(1));
    const auto value_at = [&](Register own) {
        return Term{ends[0].type, builder.combine(Op::add, own, builder.whole(range.low))};
    };
    if (call.has(2) && size <= INT64_MAX && call.constant<double>(2, call.share(2)) != 0) {
        const auto unit = static_cast<std::int64_t>(size);
        return permuted(call, value_at(builder.floor(Op::floor_modulo, place, unit)), range,
                        builder.floor(Op::floor_divide, place, unit));
    }
    if (rows.rows > 0 && (rows.first < 1 || rows.first + (rows.rows - 1) > size)) {
        throw invalid(concat("shuffle has values for rows 1 to ", Decimal{size}.text(), ", not ",
                             rows.first, " to ", rows.first + (rows.rows - 1)),
                      "Widen its range, or add repeat => true.");
    }
    return permuted(call, value_at(place), range);
}

Term scramble(Call& call) {
    const Term term = call.term(0);
    if (!term.range) {
        throw invalid("scramble needs whole numbers whose range is known",
                      "Give it zipf, uniform_int or binomial with constant bounds, or clamp.");
    }
    return permuted(call, term, *term.range);
}

// The call inside it does the work.
Term key(Call& call) { return call.term(0); }

// The table puts a parent's key in the place of this value.
Term reference(Call& call) {
    const double skew = call.has(0) ? call.constant_real(0) : 0;
    if (!(skew >= 0) || std::isinf(skew))
        call.refuse(0, concat("finite and not negative, not ", shown(skew)));
    Pick pick{.skew = skew};
    if (call.has(3)) pick.n_distinct = call.constant_real(3);
    if (call.has(3) &&
        (!(pick.n_distinct >= -1) || pick.n_distinct == 0 || std::isinf(pick.n_distinct)))
        call.refuse(3, "a count, or from -1 to below 0");
    if (call.has(4)) pick.shares = call.constant_reals(4);
    if (!std::ranges::all_of(pick.shares, [](double share) { return share >= 0 && share <= 1; }))
        call.refuse(4, "from 0 to 1");
    if (call.has(5)) pick.common = call.texts(5);
    if (call.has(5) && pick.common.size() != pick.shares.size())
        call.refuse(5, "as many as the shares");
    if (skew > 0 && (call.has(3) || call.has(4)))
        call.refuse(0, "left out beside n_distinct or shares");
    return {Type::number, call.scope().pick(pick)};
}

Term table_rows(Call& call) {
    const std::string table = call.constant_text(0);
    if (!call.scope().row_count)
        throw invalid("row_count serves only the columns of populate and populate_schema");
    return call.terms().whole(call.scope().row_count(table));
}

}  // namespace quarry::generate
