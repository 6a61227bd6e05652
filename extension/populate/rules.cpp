// Reads constraints. Generated values are not NULL unless they must be, so IS NOT NULL holds.
#include "extension/pg/array.h"
#include "extension/pg/nodes.h"
#include "extension/populate/limits.h"

extern "C" {
#include <access/relation.h>
#include <catalog/partition.h>
#include <catalog/pg_type_d.h>
#include <datatype/timestamp.h>
#include <executor/execExpr.h>
#include <nodes/makefuncs.h>
#include <nodes/nodeFuncs.h>
#include <nodes/pathnodes.h>
#include <optimizer/optimizer.h>
#include <parser/parse_coerce.h>
#include <partitioning/partbounds.h>
#include <partitioning/partdesc.h>
#include <utils/lsyscache.h>
#include <utils/partcache.h>
#include <utils/typcache.h>
}

namespace quarry::populate {
namespace {

using generate::ColumnType;
using generate::Type;
using Form = Rule::Form;

template <typename T>
const T* as(const void* node, NodeTag tag) {
    return node != nullptr && nodeTag(node) == tag ? static_cast<const T*>(node) : nullptr;
}
#define NODE_AS(Kind, node) as<Kind>(node, T_##Kind)

// With now() and the like as constants, and each NOT moved inward.
Node* simplified(const void* expression) {
    return pg::guard([&] {
        PlannerInfo* root = makeNode(PlannerInfo);
        root->glob = makeNode(PlannerGlobal);
        return estimate_expression_value(root, static_cast<Node*>(const_cast<void*>(expression)));
    });
}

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

// What an expression asks of the columns. Unless its form is `steered`, that is not all of it.
struct Reading {
    Form form = Form::steered;
    std::map<std::size_t, Limits> columns = {};
    std::vector<Comparison> comparisons = {};

    bool needs_null() const {
        return std::ranges::any_of(columns, [](const auto& entry) { return entry.second.null; });
    }

    bool is_about(std::size_t column) const {
        return columns.contains(column) ||
               std::ranges::any_of(comparisons, [&](const Comparison& pair) {
                   return pair.left == column || pair.right == column;
               });
    }

    void narrow(const Reading& other) {
        form = std::max(form, other.form);
        for (const auto& [column, limits] : other.columns) columns[column].narrow(limits);
        comparisons.insert(comparisons.end(), other.comparisons.begin(), other.comparisons.end());
    }

    // Whether the two make one list of values or of spans.
    bool joins(const Reading& other) const {
        if (columns.size() != 1 || other.columns.size() != 1) return false;
        const auto& [column, a] = *columns.begin();
        const auto& [same, b] = *other.columns.begin();
        return column == same && comparisons.empty() && other.comparisons.empty() &&
               ((a.values && b.values) || (a.marks && b.marks));
    }

    // If `loosely`, a column keeps the limits that only one side gives it.
    void widen(const Reading& other, bool loosely = false) {
        form = std::max({form, other.form, joins(other) ? Form::steered : Form::known});
        std::erase_if(columns, [&](const auto& own) {
            return !loosely && !other.columns.contains(own.first);
        });
        for (const auto& [column, more] : other.columns) {
            if (!columns.contains(column)) {
                if (loosely) columns[column] = more;
                continue;
            }
            Limits& own = columns[column];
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
};

class Reader {
public:
    // Of an OR, one branch is enough for a domain, and for a CHECK whose others are NULL tests.
    // Partitions allow what all do together, and each gets rows if a column takes the values that
    // any of them names.
    enum class Branches : std::uint8_t { first, all, any };

    Reader(const Target& target, Branches branches) : target_(&target), branches_(branches) {}
    explicit Reader(const ColumnType& domain) : domain_(&domain) {}

    Reading read(const void* node) const {
        pg::call(check_stack_depth);
        pg::check_interrupts();
        if (const auto* test = NODE_AS(NullTest, node)) {
            const auto column = column_of(test->arg);
            if (!column) return {Form::other};
            return test->nulltesttype == IS_NULL ? about(*column, {.null = true}) : Reading{};
        }
        if (const auto column = column_of(node)) return about(*column, {.values = {{"t"}}});
        if (const auto* operation = NODE_AS(OpExpr, node)) return read_operation(*operation);
        if (const auto* list = NODE_AS(ScalarArrayOpExpr, node)) return read_list(*list);
        const auto* logic = NODE_AS(BoolExpr, node);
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
        for (const Reading& part : parts) all.narrow(part);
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
        if (NODE_AS(CoerceToDomainValue, node) != nullptr) return 0;
        if (const auto* relabelled = NODE_AS(RelabelType, node)) return column_of(relabelled->arg);
        if (const auto* call = NODE_AS(FuncExpr, node)) {
            if (call->funcformat != COERCE_IMPLICIT_CAST &&
                call->funcformat != COERCE_EXPLICIT_CAST)
                return std::nullopt;
            const auto column =
                list_length(call->args) == 1 ? column_of(linitial(call->args)) : std::nullopt;
            const bool widens = column && pg::call(can_coerce_type, 1, &type(*column).base,
                                                   &call->funcresulttype, COERCION_IMPLICIT);
            return widens ? column : std::nullopt;
        }
        const auto* variable = NODE_AS(Var, node);
        if (variable == nullptr || variable->varattno <= 0 || target_ == nullptr)
            return std::nullopt;
        const auto found =
            std::ranges::find(target_->columns, variable->varattno, &TargetColumn::number);
        return found->computed ? std::nullopt : std::optional(found - target_->columns.begin());
    }

    // The column inside length(column), length(trim(column)) and their like.
    std::optional<std::size_t> measured(const void* node, bool trimmed = false) const {
        const auto* call = NODE_AS(FuncExpr, node);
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
        if (NODE_AS(Const, left) != nullptr) {
            std::swap(left, right);
            if (*symbol != "<>" && *symbol != "=") symbol->front() ^= '<' ^ '>';
        }
        const auto column = column_of(left);
        if (const auto other = column_of(right); column && other && column != other)
            return compare_columns(*column, *symbol, *other);
        const auto* constant = NODE_AS(Const, right);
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
        const auto* array = NODE_AS(Const, lsecond(list.args));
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
                all->widen(one);
            } else {
                all->narrow(one);
            }
        });
        return all.value_or(Reading{Form::other});
    }

    Reading either(std::vector<Reading> branches) const {
        std::ranges::stable_sort(branches, {}, [&](const Reading& branch) {
            return std::pair(branches_ == Branches::first && branch.form == Form::other,
                             branch.needs_null());
        });
        Reading result = branches.front();
        bool whole = result.form != Form::other && !result.needs_null();
        for (const Reading& branch : std::span(branches).subspan(1)) {
            if (branch.needs_null()) {
                whole &= branch.form == Form::steered && branch.columns.size() == 1 &&
                         result.is_about(branch.columns.begin()->first);
            } else if (branches_ != Branches::first ||
                       (branch.form == Form::steered && result.joins(branch))) {
                result.widen(branch, branches_ == Branches::any);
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

// Of the checks of a domain and those that it is built on.
std::vector<const DomainConstraintState*> domain_checks(Oid type) {
    const List* all = pg::guard([&] {
        auto* reference = static_cast<DomainConstraintRef*>(palloc(sizeof(DomainConstraintRef)));
        InitDomainConstraintRef(type, reference, CurrentMemoryContext, false);
        return reference->constraints;
    });
    std::vector<const DomainConstraintState*> checks;
    for (const DomainConstraintState* check : pg::items<DomainConstraintState>(all)) {
        if (check->constrainttype == DOM_CONSTRAINT_CHECK) checks.push_back(check);
    }
    return checks;
}

// What a row must satisfy to find a partition under `table`, in the columns of `root`; null if any
// row does. Raises PostgreSQL's errors.
Expr* partition_bounds(Relation root, Relation table, bool with_defaults) {
    check_stack_depth();
    if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE) return nullptr;
    const PartitionDescData* parts = RelationGetPartitionDesc(table, true);
    const int count = parts->nparts;
    if (count == 0) return nullptr;
    const PartitionBoundInfoData& bounds = *parts->boundinfo;
    const int left_out = with_defaults || count == 1 ? -1 : bounds.default_index;
    bool everything = bounds.strategy == PARTITION_STRATEGY_HASH
                          ? std::count(bounds.indexes, bounds.indexes + bounds.nindexes, -1) == 0
                          : bounds.default_index != left_out;
    // Opening a partition may rebuild the description.
    const auto* oids =
        static_cast<Oid*>(memcpy(palloc(count * sizeof(Oid)), parts->oids, count * sizeof(Oid)));
    List* branches = NIL;
    for (int i = 0; i < count; ++i) {
        CHECK_FOR_INTERRUPTS();
        if (i == left_out) continue;
        Relation part = relation_open(oids[i], AccessShareLock);
        List* terms = map_partition_varattnos(RelationGetPartitionQual(part), 1, root, part);
        if (Expr* below = partition_bounds(root, part, with_defaults)) {
            terms = lappend(NIL, below);
            everything = false;
        }
        branches = lappend(branches, make_ands_explicit(terms));
        relation_close(part, NoLock);
    }
    return everything ? nullptr : makeBoolExpr(OR_EXPR, branches, -1);
}

}  // namespace

Limits Limits::of(const ColumnType& column) {
    Limits limits;
    if (const auto grid = Grid::of(column)) limits.spans = {grid->range};
    if (column.base == BOOLOID) limits.values = std::vector<std::string>{"f", "t"};
    if (pg::call(type_is_enum, column.base)) limits.values = generate::enum_labels(column.base);
    if (const auto length = column.length()) limits.length.high = *length;
    if (column.base == NAMEOID) limits.length.high = NAMEDATALEN - 1;
    for (const DomainConstraintState* check : domain_checks(column.oid))
        limits.narrow(Reader(column).read(simplified(check->check_expr)).columns[0]);
    return limits;
}

Spans spans_beside(const Grid& grid, std::string_view symbol, const Expr* value) {
    const auto* constant = NODE_AS(Const, simplified(value));
    if (constant == nullptr || constant->constisnull) return Spans(1);
    const auto around = steps_around(grid, constant->constvalue, constant->consttype);
    return around ? spans_where(symbol, *around, grid.exact) : Spans(1);
}

std::map<std::size_t, Limits> limits_asked(const Target& target, const Node* condition) {
    return Reader(target, Reader::Branches::first).read(condition).columns;
}

bool Rules::refuse(std::size_t column, const Expr* value) const {
    return std::ranges::any_of(all, [&](const Rule& rule) {
        if (rule.expression == nullptr || rule.columns != Columns{column}) return false;
        const auto* result = NODE_AS(Const, simplified(pg::guard([&] {
                                         return pg::replace_nodes(rule.expression, [&](Node* node) {
                                             return IsA(node, Var) ? pg::as<Node>(value) : nullptr;
                                         });
                                     })));
        return result != nullptr && !result->constisnull && !DatumGetBool(result->constvalue);
    });
}

Rules::Rules(const Target& target) {
    Relation table = target.relation();
    for (const TargetColumn& column : target.columns) {
        for (const DomainConstraintState* check : domain_checks(column.type.oid)) {
            Node* own = simplified(check->check_expr);
            const bool steered = Reader(column.type).read(own).form == Form::steered;
            all.push_back({check->name,
                           nullptr,
                           {limits.size()},
                           Form::other,
                           steered ? nullptr : pg::as<Expr>(own)});
        }
        limits.push_back(Limits::of(column.type));
    }
    const auto add = [&](const std::string& name, Node* expression, Reader::Branches branches) {
        const Reading reading = Reader(target, branches).read(expression);
        for (const auto& [column, own] : reading.columns) limits[column].narrow(own);
        comparisons.insert(comparisons.end(), reading.comparisons.begin(),
                           reading.comparisons.end());
        all.push_back({name, reinterpret_cast<Expr*>(expression),
                       target.columns_in(expression, table),
                       name.empty() ? std::min(reading.form, Form::known) : reading.form});
    };
    for (int i = 0; table->rd_att->constr != nullptr && i < table->rd_att->constr->num_check; ++i) {
        const std::string name = table->rd_att->constr->check[i].ccname;
        Node* check = simplified(pg::call(stringToNode, table->rd_att->constr->check[i].ccbin));
        const List* parts = pg::call(make_ands_implicit, reinterpret_cast<Expr*>(check));
        for (Node* part : pg::items<Node>(parts)) add(name, part, Reader::Branches::first);
    }
    if (List* own = pg::call(RelationGetPartitionQual, table))
        add("", simplified(pg::call(make_ands_explicit, own)), Reader::Branches::all);
    if (const Expr* bounds = pg::call(partition_bounds, table, table, true))
        add("", simplified(bounds), Reader::Branches::all);

    // A column with gaps cannot follow another.
    for (Rule& rule : all) {
        const auto has_gaps = [&](std::size_t column) { return limits[column].spans.size() > 1; };
        if (rule.columns.size() > 1 && std::ranges::any_of(rule.columns, has_gaps))
            rule.form = std::max(rule.form, Form::known);
    }

    preferred = limits;
    if (const Expr* bounds = pg::call(partition_bounds, table, table, false)) {
        for (auto [column, own] :
             Reader(target, Reader::Branches::any).read(simplified(bounds)).columns) {
            own.narrow(limits[column]);
            if (!own.spans.empty() && !(own.values && own.values->empty())) preferred[column] = own;
        }
    }
}

}  // namespace quarry::populate
