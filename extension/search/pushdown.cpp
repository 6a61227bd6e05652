#include "extension/search/pushdown.h"

#include <numeric>

#include "extension/pg/array.h"
#include "extension/pg/memory.h"
#include "extension/pg/nodes.h"

extern "C" {
#include <access/nbtree.h>
#include <catalog/pg_enum.h>
#include <catalog/pg_type.h>
#include <executor/executor.h>
#include <optimizer/clauses.h>
#include <optimizer/optimizer.h>
#include <utils/catcache.h>
#include <utils/date.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
#include <utils/typcache.h>
#include <utils/uuid.h>
}

namespace quarry::search {
namespace {

using pg::as;

// Of ANDs and ORs within each other. The engine recurses over them.
constexpr int kMaxDepth = 32;

constexpr int kNotEqualStrategy = BTMaxStrategyNumber + 1;

enum class TypeClass : std::uint8_t { other, integer, boolean, time, enumeration, uuid, text };

TypeClass class_of(Oid type) {
    switch (type) {
        case INT2OID:
        case INT4OID:
        case INT8OID:
            return TypeClass::integer;
        case BOOLOID:
            return TypeClass::boolean;
        case DATEOID:
        case TIMESTAMPOID:
        case TIMESTAMPTZOID:
            return TypeClass::time;
        case UUIDOID:
            return TypeClass::uuid;
        case TEXTOID:
        case VARCHAROID:
        case NAMEOID:
            return TypeClass::text;
        default:
            return type_is_enum(type) ? TypeClass::enumeration : TypeClass::other;
    }
}

struct Column {
    std::uint32_t position;
    Oid type;  // without its domain
    TypeClass kind;

    ColumnId id() const {
        return {position,
                kind != TypeClass::other && kind != TypeClass::uuid && kind != TypeClass::text};
    }
};

std::optional<Column> included_column(void* operand, const IncludedColumns& included) {
    const auto* var = as<Var>(pg::without_relabels(as<Node>(operand)));
    if (!IsA(var, Var) || static_cast<Index>(var->varno) != included.relation) return std::nullopt;
    const auto found = std::ranges::find(included.columns, var->varattno);
    if (found == included.columns.end()) return std::nullopt;
    const Oid type = getBaseType(var->vartype);
    return Column{static_cast<std::uint32_t>(found - included.columns.begin()), type,
                  type == NAMEOID ? TypeClass::other : class_of(type)};
}

bool is_constant(Node* node, const IncludedColumns& included) {
    return !contain_volatile_functions(node) && !contain_subplans(node) &&
           !pg::any_node(node, [&](Node* own) {
               return IsA(own, PlaceHolderVar) || IsA(own, CurrentOfExpr) ||
                      (IsA(own, Var) &&
                       static_cast<Index>(as<Var>(own)->varno) == included.relation);
           });
}

// A column against a value, or against an array: "= ANY" or "<> ALL".
struct Comparison {
    Column column;
    int strategy;
    Node* value;
    Oid value_type;
    bool is_array;
    Oid order;  // the B-tree's function for the two types
};

std::optional<Comparison> comparison_in(Node* clause, const IncludedColumns& included) {
    const bool is_array = IsA(clause, ScalarArrayOpExpr);
    if (!is_array && !IsA(clause, OpExpr)) return std::nullopt;
    const auto* plain = as<OpExpr>(clause);
    const auto* any = as<ScalarArrayOpExpr>(clause);
    const List* operands = is_array ? any->args : plain->args;
    if (list_length(operands) != 2) return std::nullopt;
    const bool flipped = !is_array && !included_column(linitial(operands), included);
    const std::optional<Column> column =
        included_column(list_nth(operands, flipped ? 1 : 0), included);
    auto* value = as<Node>(list_nth(operands, flipped ? 0 : 1));
    const Oid written = is_array ? any->opno : plain->opno;
    const Oid op = flipped ? get_commutator(written) : written;
    if (!column || column->kind == TypeClass::other || !OidIsValid(op) ||
        !is_constant(value, included))
        return std::nullopt;

    const Oid family = lookup_type_cache(column->type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
    int strategy = get_op_opfamily_strategy(op, family);
    if (strategy == 0 && get_op_opfamily_strategy(get_negator(op), family) == BTEqualStrategyNumber)
        strategy = kNotEqualStrategy;
    Oid left = InvalidOid;
    Oid right = InvalidOid;
    op_input_types(op, &left, &right);
    if (strategy == 0 || op >= FirstNormalObjectId ||
        (column->kind != TypeClass::enumeration && class_of(right) != column->kind) ||
        (is_array && strategy != (any->useOr ? BTEqualStrategyNumber : kNotEqualStrategy))) {
        return std::nullopt;
    }
    // Where clocks are put forward, a later timestamp can be an earlier instant.
    if (left == TIMESTAMPOID && right == TIMESTAMPTZOID) return std::nullopt;
    if (column->kind == TypeClass::text) {
        const Oid collation = is_array ? any->inputcollid : plain->inputcollid;
        if ((strategy != BTEqualStrategyNumber && strategy != kNotEqualStrategy) ||
            !OidIsValid(collation) || !get_collation_isdeterministic(collation)) {
            return std::nullopt;
        }
    }
    return Comparison{*column, strategy, value,
                      right,   is_array, get_opfamily_proc(family, left, right, BTORDER_PROC)};
}

// What a test of a boolean, or for NULL, says of each kind of value.
struct TruthTest {
    Column column;
    bool of_false;
    bool of_true;
    bool of_null;
};

std::optional<TruthTest> truth_test_in(Node* clause, const IncludedColumns& included) {
    void* operand = clause;
    TruthTest test{{}, false, true, false};
    if (IsA(clause, NullTest)) {
        if (as<NullTest>(clause)->argisrow) return std::nullopt;
        const bool null = as<NullTest>(clause)->nulltesttype == IS_NULL;
        operand = as<NullTest>(clause)->arg;
        test = {{}, !null, !null, null};
    } else if (IsA(clause, BooleanTest)) {
        const BoolTestType type = as<BooleanTest>(clause)->booltesttype;
        const bool negated = type == IS_NOT_TRUE || type == IS_NOT_FALSE || type == IS_NOT_UNKNOWN;
        operand = as<BooleanTest>(clause)->arg;
        test = {{},
                (type == IS_FALSE || type == IS_NOT_FALSE) != negated,
                (type == IS_TRUE || type == IS_NOT_TRUE) != negated,
                (type == IS_UNKNOWN || type == IS_NOT_UNKNOWN) != negated};
    } else if (is_notclause(clause)) {
        operand = get_notclausearg(clause);
        test = {{}, true, false, false};
    }
    const std::optional<Column> column = included_column(operand, included);
    if (!column) return std::nullopt;
    test.column = *column;
    return test;
}

// NOLINTNEXTLINE(misc-no-recursion): to kMaxDepth
bool is_pushable_at(Node* clause, const IncludedColumns& included, int depth) {
    if (!is_andclause(clause) && !is_orclause(clause)) {
        return truth_test_in(clause, included) || comparison_in(clause, included) ||
               is_constant(clause, included);
    }
    for (Node* part : pg::items<Node>(as<BoolExpr>(clause)->args)) {
        if (depth == kMaxDepth || !is_pushable_at(part, included, depth + 1)) return false;
    }
    return true;
}

Condition constant(bool truth) {
    return {truth ? Condition::Kind::all_of : Condition::Kind::any_of};
}

Condition test_of(const Column& column, std::vector<std::string> edges, bool passes_null = false) {
    return {Condition::Kind::test, {}, column.id(), std::move(edges), passes_null};
}

// Two tests of one column as one, which passes what both do, or either.
void join_tests(Condition& test, const Condition& other, bool both) {
    std::vector<std::string> all;
    std::ranges::set_union(test.edges, other.edges, std::back_inserter(all));
    std::vector<std::string> edges;
    for (std::string& edge : all) {
        const auto passes = [&](const Condition& own) {
            return (std::ranges::upper_bound(own.edges, edge) - own.edges.begin()) % 2 == 1;
        };
        if ((both ? passes(test) && passes(other) : passes(test) || passes(other)) !=
            (edges.size() % 2 == 1))
            edges.push_back(std::move(edge));
    }
    test.edges = std::move(edges);
    test.passes_null =
        both ? test.passes_null && other.passes_null : test.passes_null || other.passes_null;
}

// The keys from which on the column is at least a value, and greater than it.
using Edges = std::pair<std::string, std::string>;

// A date against a timestamp, or the like. PostgreSQL's own comparison finds each edge by
// bisection.
Edges edges_across_types(const Comparison& comparison, Datum value) {
    const bool dates = comparison.column.type == DATEOID;
    const std::int64_t first = dates ? DATETIME_MIN_JULIAN - POSTGRES_EPOCH_JDATE : MIN_TIMESTAMP;
    const std::int64_t end = dates ? DATE_END_JULIAN - POSTGRES_EPOCH_JDATE : END_TIMESTAMP;
    const auto time_at = [&](std::int64_t place) -> std::int64_t {
        if (place < first) return dates ? DATEVAL_NOBEGIN : DT_NOBEGIN;
        return place < end ? place : dates ? DATEVAL_NOEND : DT_NOEND;
    };
    const auto edge = [&](int least_order) {
        std::int64_t low = first - 1;
        for (std::int64_t high = end + 1; low < high;) {
            const std::int64_t middle = std::midpoint(low, high);
            const Datum order = pg::call(OidFunctionCall2Coll, comparison.order, InvalidOid,
                                         Int64GetDatum(time_at(middle)), value);
            DatumGetInt32(order) >= least_order ? high = middle : low = middle + 1;
        }
        return low > end ? Condition::after(integer_key(time_at(end))) : integer_key(time_at(low));
    };
    return {edge(0), edge(1)};
}

std::string key_of(Oid type, Datum value) {
    switch (type) {
        case BOOLOID:
            return integer_key(DatumGetBool(value) ? 1 : 0);
        case INT2OID:
            return integer_key(DatumGetInt16(value));
        case INT4OID:
        case DATEOID:
        case ANYENUMOID:
            return integer_key(DatumGetInt32(value));
        case UUIDOID:
            return {DatumGetCString(value), UUID_LEN};
        case NAMEOID:
            return DatumGetCString(value);
        case TEXTOID:
            return std::string(pg::detoasted_bytes(value));
        default:
            return integer_key(DatumGetInt64(value));
    }
}

Edges edges_of(const Comparison& comparison, Datum value) {
    if (comparison.column.kind == TypeClass::time &&
        comparison.column.type != comparison.value_type)
        return edges_across_types(comparison, value);
    const std::string key = key_of(comparison.value_type, value);
    return {key, Condition::after(key)};
}

Condition any_of_values(const Comparison& comparison, std::span<const Datum> values, bool negated) {
    std::vector<Edges> ranges;
    for (const Datum value : values) ranges.push_back(edges_of(comparison, value));
    std::ranges::sort(ranges);
    ranges.erase(std::ranges::unique(ranges).begin(), ranges.end());
    std::vector<std::string> edges(negated ? 1 : 0);
    for (auto& [low, high] : ranges) {
        edges.push_back(std::move(low));
        edges.push_back(std::move(high));
    }
    return test_of(comparison.column, std::move(edges), negated && values.empty());
}

Condition compare_with_array(const Comparison& comparison, Datum array) {
    const pg::ArrayElements elements(array);
    const bool negated = comparison.strategy == kNotEqualStrategy;
    std::vector<Datum> values;
    for (int i = 0; i < elements.count; ++i) {
        if (elements.nulls[i] && negated) return constant(false);
        if (!elements.nulls[i]) values.push_back(elements.values[i]);
    }
    return any_of_values(comparison, values, negated);
}

// An enum's OIDs need not be in its order, so a range of it is a list of its labels.
Condition compare_with_label(const Comparison& comparison, Datum value) {
    const CatCList* labels = pg::guard([&] {
        return SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(comparison.column.type));
    });
    std::vector<Datum> passing;
    for (int i = 0; i < labels->n_members; ++i) {
        const Datum label =
            ObjectIdGetDatum(as<FormData_pg_enum>(GETSTRUCT(&labels->members[i]->tuple))->oid);
        const int order = DatumGetInt32(
            pg::call(OidFunctionCall2Coll, comparison.order, InvalidOid, label, value));
        const int strategy = comparison.strategy;
        if (order == 0
                ? strategy == BTLessEqualStrategyNumber || strategy == BTGreaterEqualStrategyNumber
                : (order < 0) == (strategy < BTEqualStrategyNumber)) {
            passing.push_back(label);
        }
    }
    pg::call(ReleaseCatCacheList, const_cast<CatCList*>(labels));
    return any_of_values(comparison, passing, false);
}

Condition compare(const Comparison& comparison, Datum value) {
    if (comparison.is_array) return compare_with_array(comparison, value);
    const int strategy = comparison.strategy;
    if (strategy == BTEqualStrategyNumber || strategy == kNotEqualStrategy)
        return any_of_values(comparison, {&value, 1}, strategy == kNotEqualStrategy);
    if (comparison.column.kind == TypeClass::enumeration)
        return compare_with_label(comparison, value);
    const auto [low, high] = edges_of(comparison, value);
    std::vector<std::string> edges(strategy < BTEqualStrategyNumber ? 1 : 0);
    edges.push_back(
        strategy == BTLessStrategyNumber || strategy == BTGreaterEqualStrategyNumber ? low : high);
    return test_of(comparison.column, std::move(edges));
}

}  // namespace

bool is_pushable(Node* clause, const IncludedColumns& included) {
    return !included.columns.empty() && is_pushable_at(clause, included, 0);
}

Condition Pushdown::evaluate() {
    if (clauses_ == NIL) return {};
    const pg::InContext row_memory(node_->ps_ExprContext->ecxt_per_tuple_memory);
    return combine(clauses_, Condition::Kind::all_of);
}

// It stops at a part that decides the whole, since that may guard the next against an error.
// NOLINTNEXTLINE(misc-no-recursion): to kMaxDepth
Condition Pushdown::combine(List* clauses, Condition::Kind kind) {
    const bool all = kind == Condition::Kind::all_of;
    Condition whole{kind};
    for (Node* clause : pg::items<Node>(clauses)) {
        Condition part = translate(clause);
        if (part == constant(!all)) return part;
        if (part == constant(all)) continue;
        const auto same = std::ranges::find_if(whole.parts, [&](const Condition& own) {
            return own.kind == Condition::Kind::test && part.kind == own.kind &&
                   part.column == own.column;
        });
        if (same != whole.parts.end()) {
            join_tests(*same, part, all);
        } else {
            whole.parts.push_back(std::move(part));
        }
    }
    return whole;
}

// NOLINTNEXTLINE(misc-no-recursion): likewise
Condition Pushdown::translate(Node* clause) {
    if (is_andclause(clause) || is_orclause(clause)) {
        return combine(as<BoolExpr>(clause)->args,
                       is_andclause(clause) ? Condition::Kind::all_of : Condition::Kind::any_of);
    }
    if (const auto test = pg::guard([&] { return truth_test_in(clause, included_); })) {
        std::vector<std::string> edges(test->of_false ? 1 : 0);
        if (test->of_false != test->of_true) edges.push_back(integer_key(1));
        return test_of(test->column, std::move(edges), test->of_null);
    }
    const auto comparison = pg::guard([&] { return comparison_in(clause, included_); });
    const pg::Value value = value_of(comparison ? comparison->value : clause);
    return value && comparison ? compare(*comparison, *value)
                               : constant(value && DatumGetBool(*value));
}

pg::Value Pushdown::value_of(Node* expression) {
    ExprState*& state = states_[expression];
    if (state == nullptr) {
        const pg::InContext query_memory(node_->state->es_query_cxt);
        state = pg::call(ExecInitExpr, as<Expr>(expression), node_);
    }
    bool null = false;
    const Datum value = pg::call(ExecEvalExpr, state, node_->ps_ExprContext, &null);
    return null ? std::nullopt : pg::Value(value);
}

}  // namespace quarry::search
