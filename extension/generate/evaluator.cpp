#include "extension/generate/evaluator.h"

#include "extension/generate/range.h"
#include "extension/generate/sql_expression.h"
#include "extension/pg/keys.h"
#include "extension/pg/nodes.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <nodes/makefuncs.h>
#include <parser/parser.h>
#include <utils/builtins.h>
#include <utils/date.h>
#include <utils/datum.h>
#include <utils/lsyscache.h>
#include <utils/timestamp.h>
}

namespace quarry::generate {
namespace {

constexpr std::size_t kMaxBlockBytes = 256 * kMiB;
// Of text that SQL gives a generator.
constexpr std::size_t kMaxLoweredBytes = 1024;

// These raise PostgreSQL's errors.

Node* parameter(int number) {
    ParamRef* node = makeNode(ParamRef);
    node->number = number;
    node->location = -1;
    return pg::as<Node>(node);
}

List* parameters(std::size_t count) {
    List* all = NIL;
    while (list_length(all) < static_cast<int>(count))
        all = lappend(all, parameter(list_length(all) + 1));
    return all;
}

Kind kind_of(Oid type) {
    if (type == FLOAT4OID || type == FLOAT8OID) return Kind::real;
    if (type == NUMERICOID) return Kind::decimal;
    return type_of(type) == Type::text ? Kind::bytes : Kind::whole;
}

bool is_string(Oid type) { return type == TEXTOID || type == VARCHAROID; }

// In the kernels' units. Nothing for infinity, or for months.
std::optional<std::int64_t> whole_in(Datum value, Oid type) {
    if (type == BOOLOID) return DatumGetBool(value);
    if (type == INT2OID) return DatumGetInt16(value);
    if (type == INT4OID) return DatumGetInt32(value);
    if (type == DATEOID)
        return DATE_NOT_FINITE(DatumGetDateADT(value)) ? std::nullopt
                                                       : std::optional(DatumGetDateADT(value));
    if (type == INTERVALOID) return fixed_length(*DatumGetIntervalP(value));
    const std::int64_t x = DatumGetInt64(value);
    return type != INT8OID && TIMESTAMP_NOT_FINITE(x) ? std::nullopt : std::optional(x);
}

// Returns whether the kernels have a form for the value. Unless `exactly`, a long numeric is
// rounded.
bool put_lowered(Datum value, Oid type, std::byte* to, bool exactly) {
    const auto put = [&](const auto& x) {
        if (x) std::memcpy(to, &*x, sizeof *x);
        return x.has_value();
    };
    if (kind_of(type) == Kind::whole) return put(whole_in(value, type));
    if (type == NUMERICOID) {
        const auto apply = [&](PGFunction function) {
            return pg::call(DirectFunctionCall1Coll, function, InvalidOid, value);
        };
        if (put(Decimal::parse(DatumGetCString(apply(numeric_out))))) return true;
        const double rough = DatumGetFloat8(apply(numeric_float8_no_overflow));
        return !exactly && std::isfinite(rough) &&
               put(std::optional(Decimal::of(rough, Rounding::nearest)));
    }
    const double x = type == FLOAT4OID ? DatumGetFloat4(value) : DatumGetFloat8(value);
    return std::isfinite(x) && put(std::optional(x));
}

void lower_rows(const Step& step, const Datums& from, Oid type) {
    std::copy_n(from.nulls, from.nulls == nullptr ? 0 : step.rows, step.out.nulls);
    const bool is_whole = kind_of(type) == Kind::whole;
    const bool is_text = is_string(type);
    step.each([&](std::size_t i) {
        if (is_text) {
            const std::string_view text = pg::detoasted_bytes(from.values[i]);
            if (text.size() > kMaxLoweredBytes)
                throw invalid(concat("a generator takes at most ", kMaxLoweredBytes,
                                     " bytes of text from SQL"));
            step.out.end(i, std::ranges::copy(text, step.out.start(i)).out);
        } else if (const auto whole = is_whole ? whole_in(from.values[i], type) : std::nullopt) {
            step.out.as<std::int64_t>()[i] = *whole;
        } else if (!put_lowered(from.values[i], type, step.out.at(i), false)) {
            throw invalid(concat("nothing can be calculated from ",
                                 excerpt(pg::text_of(from.values[i], type))));
        }
    });
}

void copy_rows(const Step& step, const Datums& from) {
    std::copy_n(from.values, step.rows, step.out.as<Datum>());
    std::copy_n(from.nulls, from.nulls == nullptr ? 0 : step.rows, step.out.nulls);
}

// A constant as kernels hold it, if they can, so that it may stand where they need one.
Term as_kernel_constant(const Terms& terms, const Term& term) {
    Builder& builder = terms.builder();
    const std::optional<Datum> value = builder.known<Datum>(term.value);
    if (!value) return term;
    Term lowered = term;
    lowered.type = type_of(term.oid);
    if (term.oid == TEXTOID) {
        if (pg::detoasted_bytes(*value).size() > kMaxLoweredBytes) return term;
        lowered.value = builder.text(pg::detoasted_bytes(*value));
        return lowered;
    }
    const Kind kind = kind_of(term.oid);
    std::array<std::byte, sizeof(Decimal)> bytes{};
    if (kind == Kind::bytes || !put_lowered(*value, term.oid, bytes.data(), true)) return term;
    lowered.value = builder.add({Op::constant, kind},
                                {reinterpret_cast<const char*>(bytes.data()),
                                 kind == Kind::decimal ? sizeof(Decimal) : sizeof(Datum)});
    if (const auto x = builder.known<std::int64_t>(lowered.value); x && pg::is_integer(term.oid))
        lowered.range = {*x, *x};
    return lowered;
}

}  // namespace

// Many functions take an integer and no bigint.
Evaluator::Argument Evaluator::argument(const Terms& terms, const Term& term) {
    std::optional<ColumnType> type;
    if (term.oid != InvalidOid && term.type != Type::datum) {
        type.emplace(term.oid, term.modifier);
    } else if (term.type == Type::number && term.range && term.range->low >= INT32_MIN &&
               term.range->high <= INT32_MAX) {
        type.emplace(INT4OID, -1);
    }
    return {store(terms, term, type), type};
}

void Evaluator::perform(Work& work, const Outputs& block, const Step& step) {
    std::vector<Datums> arguments;
    arguments.reserve(work.arguments.size());
    for (Encoder& encoder : work.arguments) arguments.push_back(encoder.encode(block, step.rows));
    work.compute(step, arguments);
}

void Evaluator::run(const Outputs& block, const Step& step) {
    perform(steps_[step.instruction.numbers[0]], block, step);
}

Register Evaluator::append(Builder& builder, Instruction instruction,
                           std::span<const Argument> arguments, Compute compute,
                           std::size_t capacity) {
    instruction.op = Op::external;
    instruction.numbers[0] = std::ssize(steps_);
    instruction.nullable = true;
    Work& work = steps_.emplace_back(Work{{}, std::move(compute)});
    for (const auto& [stored, type] : arguments) work.arguments.emplace_back(stored, type, outputs);
    return builder.add(instruction, {}, capacity);
}

Term Evaluator::datums(Builder& builder, const ColumnType& type,
                       std::span<const Argument> arguments, Compute compute) {
    Term term{.type = Type::datum,
              .value = kNoRegister,
              .oid = type.base,
              .modifier = type.base_modifier};
    std::vector<Register> read;
    Work work{{}, std::move(compute)};
    for (const auto& [stored, own] : arguments) work.arguments.emplace_back(stored, own, read);
    if (std::ranges::any_of(read, [&](Register x) { return builder[x].op != Op::constant; })) {
        term.value = append(builder, {}, arguments, std::move(work.compute));
        return term;
    }
    const Machine machine(builder.finish(read));
    const Lines lines = uninitialized_lines(machine.block_lines() + machine.scratch_lines());
    machine.run({0, 1, lines.get(), lines.get() + machine.block_lines()});
    NullableDatum result{};
    const Values out{reinterpret_cast<std::byte*>(&result.value), &result.isnull, sizeof(Datum)};
    perform(work, {machine, lines.get()}, {Instruction{}, {}, 0, 1, out, {}, Kind::whole});
    term.value = result.isnull ? builder.null(Kind::whole) : builder.whole(pg::guard([&] {
        return static_cast<std::int64_t>(
            datumCopy(result.value, get_typbyval(type.base), get_typlen(type.base)));
    }));
    return term;
}

Term Evaluator::evaluate(const Terms& terms, const Node* tree, std::span<const Term> arguments) {
    std::vector<Argument> given;
    std::vector<Oid> types;
    for (const Term& term : arguments) {
        const auto& [stored, type] = given.emplace_back(argument(terms, term));
        types.push_back(type ? type->base : stored.type);
    }
    const SqlExpression sql(tree, types);
    const auto compute = [this, sql](const Step& step, std::span<const Datums> values) {
        block_bytes_ += sql.evaluate(values, step.rows, step.out, kMaxBlockBytes - block_bytes_);
        if (block_bytes_ <= kMaxBlockBytes) return;
        throw Error(sqlstate::program_limit_exceeded,
                    {"the values that SQL makes are too large",
                     "Together they may average 1 MB for a row."});
    };
    return as_kernel_constant(
        terms, datums(terms.builder(), {sql.type(), sql.modifier()}, given, compute));
}

// A quoted constant takes its type from the other operand, as in SQL.
Term Evaluator::operate(const Terms& terms, const std::string& symbol, const Term& left,
                        const Term& right) {
    std::vector<Term> arguments;
    const auto operand = [&](const Term& term) {
        const bool quoted = term.type == Type::literal && term.meant == Type::literal &&
                            term.oid == InvalidOid &&
                            terms.builder().known<std::int64_t>(term.value) == 0;
        if (!quoted && term.type != Type::null) {
            arguments.push_back(term);
            return pg::call(parameter, static_cast<int>(arguments.size()));
        }
        return pg::guard([&] {
            A_Const* constant = makeNode(A_Const);
            constant->isnull = !quoted;
            if (quoted) constant->val.sval = *makeString(pstrdup(term.literals->front().c_str()));
            constant->location = -1;
            return pg::as<Node>(constant);
        });
    };
    Node* a = operand(left);
    Node* b = operand(right);
    const A_Expr* tree = pg::guard(
        [&] { return makeA_Expr(AEXPR_OP, SystemFuncName(pstrdup(symbol.c_str())), a, b, -1); });
    return evaluate(terms, pg::as<Node>(tree), arguments);
}

Term Evaluator::call(const Terms& terms, const char* function, std::span<const Term> arguments) {
    const FuncCall* tree = pg::guard([&] {
        return makeFuncCall(SystemFuncName(pstrdup(function)), parameters(arguments.size()),
                            COERCE_EXPLICIT_CALL, -1);
    });
    return evaluate(terms, pg::as<Node>(tree), arguments);
}

Term Evaluator::array(const Terms& terms, std::span<const Term> elements) {
    const A_ArrayExpr* tree = pg::guard([&] {
        A_ArrayExpr* node = makeNode(A_ArrayExpr);
        node->elements = parameters(elements.size());
        node->location = -1;
        return node;
    });
    return evaluate(terms, pg::as<Node>(tree), elements);
}

Term Evaluator::assign(const Terms& terms, const Term& term, const ColumnType& type) {
    const ColumnType base(type.base, type.base_modifier);
    const bool is_datum = term.type == Type::datum;
    if (is_datum && term.oid == base.oid && (base.modifier < 0 || base.modifier == term.modifier))
        return term;
    const std::array given{
        Argument{store(terms, term, is_datum ? std::nullopt : std::optional(base)), base}};
    return datums(
        terms.builder(), base, given,
        [](const Step& step, std::span<const Datums> values) { copy_rows(step, values[0]); });
}

void Evaluator::unify(const Terms& terms, std::span<Term> values) {
    std::vector<Oid> types;
    for (const Term& term : values) {
        if (term.type <= Type::literal && term.oid == InvalidOid) continue;
        const auto [stored, type] = argument(terms, term);
        types.push_back(type ? type->base : stored.type);
    }
    const ColumnType common(common_type(types), -1);
    for (Term& term : values) term = assign(terms, term, common);
}

Term Evaluator::lower(const Terms& terms, const Term& term) {
    if (kind_of(term.oid) == Kind::bytes && !is_string(term.oid))
        return lower(terms, assign(terms, term, {TEXTOID, -1}));
    if (Term constant = as_kernel_constant(terms, term); constant.type != Type::datum)
        return constant;
    const auto compute = [type = term.oid](const Step& step, std::span<const Datums> values) {
        lower_rows(step, values[0], type);
    };
    Term lowered = term;
    lowered.type = type_of(term.oid);
    lowered.value =
        append(terms.builder(), {.kind = kind_of(term.oid)}, std::array{argument(terms, term)},
               compute, is_string(term.oid) ? kMaxLoweredBytes : 0);
    return lowered;
}

std::vector<Term> Evaluator::supply(const Terms& terms, const Supply& supply,
                                    std::span<const Term> inputs) {
    std::vector<Argument> given;
    for (const Term& input : inputs) given.push_back(argument(terms, input));
    const auto made = std::make_shared<std::vector<Datums>>();
    const Register all =
        append(terms.builder(), {}, given,
               [made, make = supply.make](const Step& step, std::span<const Datums> values) {
                   *made = make({static_cast<std::int64_t>(step.first_row), step.rows, values});
               });
    std::vector<Term> values;
    for (const auto& [name, type] : supply.values) {
        const auto compute = [made, i = values.size()](const Step& step,
                                                       std::span<const Datums> /*none*/) {
            copy_rows(step, (*made)[i]);
        };
        values.push_back({.type = Type::datum,
                          .value = append(terms.builder(),
                                          {.inputs = {all, kNoRegister, kNoRegister}}, {}, compute),
                          .oid = type.base,
                          .modifier = type.base_modifier});
    }
    return values;
}

}  // namespace quarry::generate
