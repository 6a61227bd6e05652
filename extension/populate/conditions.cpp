#include "extension/populate/conditions.h"

#include "extension/pg/array.h"
#include "extension/pg/nodes.h"

extern "C" {
#include <datatype/timestamp.h>
#include <nodes/nodeFuncs.h>
#include <nodes/pathnodes.h>
#include <optimizer/optimizer.h>
#include <parser/parse_coerce.h>
#include <utils/lsyscache.h>
}

namespace quarry::populate {
namespace {

using generate::ColumnType;
using generate::Type;
using Form = Rule::Form;

// The steps at or below a constant, and at or above it.
std::optional<Span> steps_around(const Grid& grid, Datum value, Oid type) {
    const auto bounded = [](__int128_t x) {
        return static_cast<std::int64_t>(std::clamp<__int128_t>(x, INT64_MIN + 1, INT64_MAX - 1));
    };
    Type given = generate::type_of(pg::call(getBaseType, type));
    if (grid.type == Type::number) {
        const auto x = generate::Decimal::parse(pg::text_of(value, type));
        if (!x || given != grid.type) return std::nullopt;
        const auto down = [&](generate::Decimal y) {
            y = y.rounded(grid.scale, generate::Rounding::down);
            return y.scale == grid.scale ? y.coefficient
                   : y.coefficient < 0   ? INT64_MIN
                                         : INT64_MAX;
        };
        return Span{bounded(down(*x)), bounded(-down(-*x))};
    }
    if (is_moment(given) && is_moment(grid.type) &&
        (given == Type::timestamptz) != (grid.type == Type::timestamptz)) {
        given = std::max(grid.type, Type::timestamp);
        const auto cast =
            generate::Cast::find(type, -1, {oid_of(given), -1}).value_or(generate::Cast());
        value = pg::guard([&] { return cast({value, false}).value; });
    } else if (given != grid.type && !(is_moment(given) && is_moment(grid.type))) {
        return std::nullopt;
    }
    __int128_t time = DatumGetInt64(value);
    if (given == Type::date) time = __int128_t{DatumGetInt32(value)} * generate::kDay;
    if (given == Type::interval) {
        const auto& interval = *reinterpret_cast<const Interval*>(value);
        time = interval.time +
               (__int128_t{interval.month} * DAYS_PER_MONTH + interval.day) * generate::kDay;
    }
    const std::int64_t unit = grid.type == Type::date ? generate::kDay : USECS_PER_SEC;
    return Span{bounded(time / unit - (time % unit < 0)), bounded(time / unit + (time % unit > 0))};
}

// Where `x symbol constant` holds. A float32 may lie a little beyond the step that it came from.
Spans spans_where(std::string_view symbol, Span around, bool exact) {
    if (symbol == "=") return around.low == around.high ? Spans{around} : Spans{};
    const std::int64_t margin = exact
                                    ? 0
                                    : std::min<std::int64_t>(std::abs(around.low) >> 22,
                                                             INT64_MAX - 2 - std::abs(around.low)) +
                                          1;
    const Span below{INT64_MIN, (symbol == "<=" ? around.low : around.high - 1) - margin};
    const Span above{(symbol == ">=" ? around.high : around.low + 1) + margin, INT64_MAX};
    if (symbol == "<>") return {below, above};
    return {symbol[0] == '<' ? below : above};
}

Spans united(Spans spans, const Spans& more) {
    spans.insert(spans.end(), more.begin(), more.end());
    std::ranges::sort(spans, {}, &Span::low);
    Spans apart;
    for (const Span& span : spans) {
        if (!apart.empty() && __int128_t{span.low} - 1 <= apart.back().high) {
            apart.back().high = std::max(apart.back().high, span.high);
        } else {
            apart.push_back(span);
        }
    }
    return apart;
}

bool needs_null(const Reading& reading) {
    return std::ranges::any_of(reading.columns, [](const auto& own) { return own.second.null; });
}

bool is_about(const Reading& reading, std::size_t column) {
    return reading.columns.contains(column) ||
           std::ranges::any_of(reading.comparisons, [&](const Comparison& pair) {
               return pair.left == column || pair.right == column;
           });
}

void narrow(Reading& reading, const Reading& other) {
    reading.form = std::max(reading.form, other.form);
    for (const auto& [column, limits] : other.columns) reading.columns[column].narrow(limits);
    std::ranges::copy(other.comparisons, std::back_inserter(reading.comparisons));
}

// Whether the two make one list of values or of spans.
bool joins(const Reading& one, const Reading& other) {
    if (one.columns.size() != 1 || other.columns.size() != 1) return false;
    const auto& [column, a] = *one.columns.begin();
    const auto& [same, b] = *other.columns.begin();
    return column == same && one.comparisons.empty() && other.comparisons.empty() &&
           ((a.values && b.values) || (a.marks && b.marks));
}

// If `loosely`, a column keeps the limits that only one side gives it.
void widen(Reading& reading, const Reading& other, bool loosely = false) {
    reading.form =
        std::max({reading.form, other.form, joins(reading, other) ? Form::steered : Form::known});
    std::erase_if(reading.columns,
                  [&](const auto& own) { return !loosely && !other.columns.contains(own.first); });
    for (const auto& [column, more] : other.columns) {
        if (!reading.columns.contains(column)) {
            if (loosely) reading.columns[column] = more;
            continue;
        }
        Limits& own = reading.columns[column];
        Limits both{united(own.spans, more.spans), own.marks};
        both.narrow({.marks = more.marks});
        if (own.values && more.values) {
            both.values = std::move(own.values);
            for (const std::string& value : *more.values) {
                if (std::ranges::count(*both.values, value) == 0) both.values->push_back(value);
            }
        }
        own = std::move(both);
    }
}

class Reader {
public:
    Reader(const Target& target, Branches branches) : target_(&target), branches_(branches) {}
    explicit Reader(const ColumnType& domain) : domain_(&domain) {}

    Reading read(const void* node) const {
        pg::call(check_stack_depth);
        pg::check_interrupts();
        if (const auto* test = QUARRY_NODE_IF(NullTest, node)) {
            const auto column = column_of(test->arg);
            if (!column) return {Form::other};
            return test->nulltesttype == IS_NULL ? about(*column, {.null = true}) : Reading{};
        }
        if (const auto column = column_of(node)) return about(*column, {.values = {{"t"}}});
        if (const auto* operation = QUARRY_NODE_IF(OpExpr, node)) return read_operation(*operation);
        if (const auto* list = QUARRY_NODE_IF(ScalarArrayOpExpr, node)) return read_list(*list);
        const auto* logic = QUARRY_NODE_IF(BoolExpr, node);
        if (logic == nullptr) return {Form::other};
        if (logic->boolop == NOT_EXPR) {
            const auto column = column_of(linitial(logic->args));
            return column ? about(*column, {.values = {{"f"}}}) : Reading{Form::other};
        }
        std::vector<Reading> parts;
        parts.reserve(list_length(logic->args));
        for (const Node* part : pg::items<Node>(logic->args)) parts.push_back(read(part));
        if (logic->boolop == OR_EXPR) return either(std::move(parts));
        Reading all;
        for (const Reading& part : parts) narrow(all, part);
        return all;
    }

private:
    static Reading about(std::size_t column, Limits limits, Form form = Form::steered) {
        return {form, {{column, std::move(limits)}}};
    }

    const ColumnType& type(std::size_t column) const {
        return domain_ != nullptr ? *domain_ : target_->columns[column].type;
    }

    // It looks through casts that change no value.
    std::optional<std::size_t> column_of(const void* node) const {
        if (QUARRY_NODE_IF(CoerceToDomainValue, node) != nullptr) return 0;
        if (const auto* relabelled = QUARRY_NODE_IF(RelabelType, node))
            return column_of(relabelled->arg);
        if (const auto* call = QUARRY_NODE_IF(FuncExpr, node)) {
            if (call->funcformat != COERCE_IMPLICIT_CAST &&
                call->funcformat != COERCE_EXPLICIT_CAST)
                return std::nullopt;
            const auto column =
                list_length(call->args) == 1 ? column_of(linitial(call->args)) : std::nullopt;
            const bool widens = column && pg::call(can_coerce_type, 1, &type(*column).base,
                                                   &call->funcresulttype, COERCION_IMPLICIT);
            return widens ? column : std::nullopt;
        }
        const auto* variable = QUARRY_NODE_IF(Var, node);
        if (variable == nullptr || variable->varattno <= 0 || target_ == nullptr)
            return std::nullopt;
        const auto found =
            std::ranges::find(target_->columns, variable->varattno, &TargetColumn::number);
        return found->computed ? std::nullopt : std::optional(found - target_->columns.begin());
    }

    // The column inside length(column), length(trim(column)) and their like.
    std::optional<std::size_t> measured(const void* node, bool trimmed = false) const {
        const auto* call = QUARRY_NODE_IF(FuncExpr, node);
        if (call == nullptr || call->funcid >= FirstNormalObjectId || call->args == NIL)
            return std::nullopt;
        const std::string_view name = pg::call(get_func_name, call->funcid);
        if (trimmed ? name != "btrim" : !name.ends_with("length") && name != "cardinality")
            return std::nullopt;
        if (name == "bit_length") return std::nullopt;
        const auto column = column_of(linitial(call->args));
        return column || trimmed ? column : measured(linitial(call->args), true);
    }

    Reading compare(std::size_t column, std::string_view symbol, Datum value,
                    Oid value_type) const {
        if (const auto grid = Grid::of(type(column))) {
            const auto around = steps_around(*grid, value, value_type);
            if (!around) return {Form::other};
            return about(column, {spans_where(symbol, *around, grid->exact), around});
        }
        std::string text = pg::text_of(value, value_type);
        if (symbol == "=") return about(column, {.values = {{std::move(text)}}});
        if (symbol != "<>") return {branches_ == Branches::first ? Form::other : Form::known};
        if (text.empty()) return about(column, {.length = {1, INT32_MAX}});
        return about(column, {.excluded = {std::move(text)}}, Form::known);
    }

    static Reading compare_length(std::size_t column, std::string_view symbol, Datum value,
                                  Oid value_type) {
        const auto around = steps_around({Type::number}, value, value_type);
        if (!around) return {Form::other};
        const Spans lengths = intersection(spans_where(symbol, *around, true), {Limits().length});
        return lengths.empty() ? Reading{Form::other} : about(column, {.length = lengths.back()});
    }

    Reading compare_columns(std::size_t left, std::string_view symbol, std::size_t right) const {
        using Kind = Comparison::Kind;
        if (symbol[0] == '>') std::swap(left, right);
        const Kind kind = symbol == "<>"       ? Kind::unequal
                          : symbol == "="      ? Kind::equal
                          : symbol.size() == 1 ? Kind::less
                                               : Kind::at_most;
        const auto a = Grid::of(type(left));
        const auto b = Grid::of(type(right));
        const bool steered =
            a && b && a->matches(*b) && a->type != Type::time && kind != Kind::unequal;
        return {steered ? Form::steered : Form::known, {}, {{left, kind, right}}};
    }

    static std::optional<std::string> symbol_of(Oid operation) {
        std::string name = pg::call(get_opname, operation);
        for (const char* known : {"<", "<=", "=", "<>", ">=", ">"}) {
            if (name == known) return name;
        }
        return std::nullopt;
    }

    Reading read_operation(const OpExpr& operation) const {
        std::optional<std::string> symbol = symbol_of(operation.opno);
        if (!symbol || list_length(operation.args) != 2) return {Form::other};
        const void* left = linitial(operation.args);
        const void* right = lsecond(operation.args);
        if (QUARRY_NODE_IF(Const, left) != nullptr) {
            std::swap(left, right);
            if (*symbol != "<>" && *symbol != "=") symbol->front() ^= '<' ^ '>';
        }
        const auto column = column_of(left);
        if (const auto other = column_of(right); column && other && column != other)
            return compare_columns(*column, *symbol, *other);
        const auto* constant = QUARRY_NODE_IF(Const, right);
        if (constant == nullptr || constant->constisnull) return {Form::other};
        if (column) return compare(*column, *symbol, constant->constvalue, constant->consttype);
        const auto text = measured(left);
        return text ? compare_length(*text, *symbol, constant->constvalue, constant->consttype)
                    : Reading{Form::other};
    }

    // IN and NOT IN. Of a list of lengths, the first serves.
    Reading read_list(const ScalarArrayOpExpr& list) const {
        const auto text = measured(linitial(list.args));
        const auto column = text ? text : column_of(linitial(list.args));
        const auto* array = QUARRY_NODE_IF(Const, lsecond(list.args));
        const char* symbol = list.useOr ? "=" : "<>";
        if (!column || array == nullptr || array->constisnull || symbol_of(list.opno) != symbol)
            return {Form::other};
        const pg::ArrayElements elements(array->constvalue);
        const Oid type = ARR_ELEMTYPE(elements.array);
        std::optional<Reading> all;
        elements.for_each([&, position = *column](pg::Value element) {
            if (!element || (all && text && list.useOr)) return;
            Reading one = text ? compare_length(position, symbol, *element, type)
                               : compare(position, symbol, *element, type);
            if (!all) {
                all = std::move(one);
            } else if (list.useOr) {
                widen(*all, one);
            } else {
                narrow(*all, one);
            }
        });
        return all.value_or(Reading{Form::other});
    }

    Reading either(std::vector<Reading> branches) const {
        std::ranges::stable_sort(branches, {}, [&](const Reading& branch) {
            return std::pair(branches_ == Branches::first && branch.form == Form::other,
                             needs_null(branch));
        });
        Reading result = branches.front();
        bool whole = result.form != Form::other && !needs_null(result);
        for (const Reading& branch : std::span(branches).subspan(1)) {
            if (needs_null(branch)) {
                whole &= branch.form == Form::steered && branch.columns.size() == 1 &&
                         is_about(result, branch.columns.begin()->first);
            } else if (branches_ != Branches::first ||
                       (branch.form == Form::steered && joins(result, branch))) {
                widen(result, branch, branches_ == Branches::any);
            } else {
                whole = false;
            }
        }
        if (whole || branches_ != Branches::first || domain_ != nullptr) return result;
        // The search among candidates takes it from here. An order between columns does no harm.
        Reading open{Form::other};
        for (const Reading& branch : branches) {
            for (const auto& [column, limits] : branch.columns) {
                if (limits.values) open.columns[column].narrow({.named = *limits.values});
            }
            if (!open.comparisons.empty()) continue;
            std::ranges::copy_if(
                branch.comparisons, std::back_inserter(open.comparisons),
                [](const Comparison& pair) { return pair.kind <= Comparison::Kind::at_most; });
        }
        return open;
    }

    const Target* target_ = nullptr;
    const ColumnType* domain_ = nullptr;
    Branches branches_ = Branches::first;
};

}  // namespace

Node* simplified(const void* expression) {
    return pg::guard([&] {
        PlannerInfo* root = makeNode(PlannerInfo);
        root->glob = makeNode(PlannerGlobal);
        return estimate_expression_value(root, static_cast<Node*>(const_cast<void*>(expression)));
    });
}

const Const* constant_of(const void* expression) {
    const auto* constant = QUARRY_NODE_IF(Const, simplified(expression));
    return constant == nullptr || constant->constisnull ? nullptr : constant;
}

Spans spans_beside(const Grid& grid, std::string_view symbol, const Expr* value) {
    const Const* constant = constant_of(value);
    if (constant == nullptr) return Spans(1);
    const auto around = steps_around(grid, constant->constvalue, constant->consttype);
    return around ? spans_where(symbol, *around, grid.exact) : Spans(1);
}

Reading read_condition(const Target& target, const Node* condition, Branches branches) {
    return Reader(target, branches).read(condition);
}

Reading read_domain_check(const ColumnType& domain, const Node* check) {
    return Reader(domain).read(check);
}

}  // namespace quarry::populate
