#include "extension/planner/score.h"

#include <bit>
#include <numeric>

#include "extension/pg/nodes.h"

extern "C" {
#include <catalog/pg_language.h>
#include <catalog/pg_proc.h>
#include <catalog/pg_type.h>
#include <optimizer/clauses.h>
#include <optimizer/optimizer.h>
#include <optimizer/paths.h>
#include <utils/builtins.h>
#include <utils/catcache.h>
#include <utils/fmgroids.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace quarry::planner {
namespace {

using pg::as;

struct Call {
    Oid function = InvalidOid;
    Node* left = nullptr;
    Node* right = nullptr;
};

Call call_in(Node* node) {
    if (!IsA(node, OpExpr) && !IsA(node, FuncExpr)) return {};
    if (IsA(node, OpExpr)) set_opfuncid(as<OpExpr>(node));
    const List* arguments = IsA(node, OpExpr) ? as<OpExpr>(node)->args : as<FuncExpr>(node)->args;
    if (arguments == NIL || list_length(arguments) > 2) return {};
    return {IsA(node, OpExpr) ? as<OpExpr>(node)->opfuncid : as<FuncExpr>(node)->funcid,
            as<Node>(linitial(arguments)),
            list_length(arguments) == 2 ? as<Node>(lsecond(arguments)) : nullptr};
}

std::optional<double> constant_in(const Node* node) {
    if (node == nullptr || !IsA(node, Const)) return std::nullopt;
    const auto* constant = as<Const>(node);
    if (constant->constisnull || constant->consttype != FLOAT8OID) return std::nullopt;
    const double value = DatumGetFloat8(constant->constvalue);
    return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

// Takes the outermost step off. Addition is none: `+ 0` is how users keep an index out.
std::optional<Arithmetic::Step> peel(Node*& node) {
    using Kind = Arithmetic::Kind;
    const auto [function, left, right] = call_in(node);
    const auto take = [&](Node* inner, Kind kind,
                          std::optional<double> constant) -> std::optional<Arithmetic::Step> {
        if (!constant || (kind != Kind::subtract_from && *constant == 0)) return std::nullopt;
        node = inner;
        return Arithmetic::Step{kind, *constant};
    };
    if (function == F_FLOAT8UM) return take(left, Kind::multiply, -1);
    if (function == F_FLOAT8MI) return take(right, Kind::subtract_from, constant_in(left));
    if (function == F_FLOAT8DIV) return take(left, Kind::divide, constant_in(right));
    if (function != F_FLOAT8MUL) return std::nullopt;
    return constant_in(left) ? take(right, Kind::multiply, constant_in(left))
                             : take(left, Kind::multiply, constant_in(right));
}

// Only a superuser can give a function a symbol of a C library.
std::string_view symbol_of(Oid function) {
    HeapTuple row = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
    if (row == nullptr) return {};
    bool null = false;
    const char* symbol =
        as<FormData_pg_proc>(GETSTRUCT(row))->prolang == ClanguageId
            ? TextDatumGetCString(SysCacheGetAttr(PROCOID, row, Anum_pg_proc_prosrc, &null))
            : "";
    ReleaseSysCache(row);
    return symbol;
}

struct Relative {
    std::string_view function;
    std::string_view distance;
    Form form;
};
constexpr std::array<Relative, 4> kRelatives{{
    {"quarry_cosine_similarity", "quarry_cosine_distance", Form::similarity},
    {"quarry_inner_product", "quarry_negative_inner_product", Form::negated},
    {"inner_product", "vector_negative_inner_product", Form::negated},
    {"halfvec_inner_product", "halfvec_negative_inner_product", Form::negated},
}};

// -1 if it holds where its left side is less, 1 if greater, and otherwise 0.
int direction_of(Oid comparison) {
    constexpr std::array<Oid, 6> kLess{F_FLOAT8LT,  F_FLOAT8LE,  F_FLOAT84LT,
                                       F_FLOAT84LE, F_FLOAT48LT, F_FLOAT48LE};
    constexpr std::array<Oid, 6> kGreater{F_FLOAT8GT,  F_FLOAT8GE,  F_FLOAT84GT,
                                          F_FLOAT84GE, F_FLOAT48GT, F_FLOAT48GE};
    return static_cast<int>(std::ranges::count(kGreater, comparison) -
                            std::ranges::count(kLess, comparison));
}

}  // namespace

Scores::Scores(PlannerInfo* root, IndexOptInfo* index) : root_(root), index_(index) {
    const Oid type = index->opcintype[0];
    for (int16 strategy = 1; strategy <= 3 && distance_ == InvalidOid; ++strategy)
        distance_ = get_opcode(get_opfamily_member(index->opfamily[0], type, type, strategy));
}

std::optional<Form> Scores::form_of(Oid function) const {
    if (function == distance_) return Form::distance;
    const std::string_view symbol = symbol_of(function);
    for (const Relative& relative : kRelatives) {
        if (relative.function == symbol && relative.distance == symbol_of(distance_))
            return relative.form;
    }
    return std::nullopt;
}

// During one scan.
bool Scores::is_fixed(Node* expression) const {
    return !bms_is_member(static_cast<int>(index_->rel->relid), pull_varnos(root_, expression)) &&
           !contain_volatile_functions(expression) && !expression_returns_set(expression) &&
           !pg::any_node(expression, [](Node* node) {
               return IsA(node, SubPlan) || IsA(node, AlternativeSubPlan) || IsA(node, Aggref) ||
                      IsA(node, WindowFunc) || IsA(node, GroupingFunc);
           });
}

std::optional<Score> Scores::score_in(Node* expression) const {
    Node* call = expression;
    bool rises = true;
    while (const auto step = peel(call))
        rises ^= step->kind == Arithmetic::Kind::subtract_from || step->constant < 0;
    auto [function, left, right] = call_in(call);
    if (right == nullptr) return std::nullopt;
    if (!match_index_to_operand(left, 0, index_)) std::swap(left, right);
    if (!match_index_to_operand(left, 0, index_) || !is_fixed(right)) return std::nullopt;
    const std::optional<Form> form = form_of(function);
    if (!form) return std::nullopt;
    return Score{expression, call, right, *form, rises == (form == Form::distance)};
}

std::optional<Bound> Scores::bound_in(Node* clause) const {
    auto [function, left, right] = call_in(clause);
    int direction = direction_of(function);
    if (direction == 0) return std::nullopt;
    if (is_fixed(left)) {
        std::swap(left, right);
        direction = -direction;
    }
    const std::optional<Score> score = score_in(left);
    if (!score || !is_fixed(right) || score->rises != (direction < 0)) return std::nullopt;
    return Bound{*score, right};
}

Arithmetic::Arithmetic(Node* score) : call_(score) {
    while (const auto step = pg::guard([&] { return peel(call_); })) steps_.push_back(*step);
}

double Arithmetic::operator()(double value) const {
    for (const auto& [kind, constant] : steps_ | std::views::reverse) {
        if (kind == Kind::subtract_from) value = constant - value;
        if (kind == Kind::multiply) value *= constant;
        if (kind == Kind::divide) value /= constant;
    }
    return value;
}

// Bisects the doubles in their order, so that no rounding on the way can lose a row.
std::optional<double> farthest(const std::function<bool(double)>& holds) {
    constexpr std::int64_t kEnd = std::bit_cast<std::int64_t>(std::numeric_limits<double>::max());
    const auto at = [](std::int64_t place) {
        return std::copysign(std::bit_cast<double>(std::abs(place)), static_cast<double>(place));
    };
    if (holds(at(kEnd))) return std::nullopt;
    std::int64_t within = -kEnd;
    for (std::int64_t beyond = kEnd; within + 1 < beyond;) {
        const std::int64_t middle = std::midpoint(within, beyond);
        (holds(at(middle)) ? within : beyond) = middle;
    }
    return at(within);
}

}  // namespace quarry::planner
