// Gathers the conditions of a table: its CHECK constraints, domains and partition bounds.
#include "extension/pg/nodes.h"
#include "extension/populate/conditions.h"

extern "C" {
#include <access/relation.h>
#include <catalog/partition.h>
#include <catalog/pg_type_d.h>
#include <executor/execExpr.h>
#include <nodes/makefuncs.h>
#include <partitioning/partbounds.h>
#include <partitioning/partdesc.h>
#include <utils/lsyscache.h>
#include <utils/partcache.h>
#include <utils/typcache.h>
}

namespace quarry::populate {
namespace {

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

Limits Limits::of(const generate::ColumnType& column) {
    Limits limits;
    if (const auto grid = Grid::of(column)) limits.spans = {grid->range};
    if (column.base == BOOLOID) limits.values = std::vector<std::string>{"f", "t"};
    if (pg::call(type_is_enum, column.base)) limits.values = generate::enum_labels(column.base);
    if (const auto length = column.length()) limits.length.high = *length;
    if (column.base == NAMEOID) limits.length.high = NAMEDATALEN - 1;
    for (const DomainConstraintState* check : domain_checks(column.oid))
        limits.narrow(read_domain_check(column, simplified(check->check_expr)).columns[0]);
    return limits;
}

bool Rules::refuse(std::size_t column, const Expr* value) const {
    return std::ranges::any_of(all, [&](const Rule& rule) {
        if (rule.expression == nullptr || rule.columns != Columns{column}) return false;
        const Const* result = constant_of(pg::guard([&] {
            return pg::replace_nodes(rule.expression, [&](Node* node) {
                return IsA(node, Var) ? pg::as<Node>(value) : nullptr;
            });
        }));
        return result != nullptr && !DatumGetBool(result->constvalue);
    });
}

Rules::Rules(const Target& target) {
    Relation table = target.relation();
    for (const TargetColumn& column : target.columns) {
        for (const DomainConstraintState* check : domain_checks(column.type.oid)) {
            Node* own = simplified(check->check_expr);
            const bool steered = read_domain_check(column.type, own).form == Rule::Form::steered;
            all.push_back({check->name,
                           nullptr,
                           {limits.size()},
                           Rule::Form::other,
                           steered ? nullptr : pg::as<Expr>(own)});
        }
        limits.push_back(Limits::of(column.type));
    }
    const auto add = [&](const std::string& name, Node* expression, Branches branches) {
        const Reading reading = read_condition(target, expression, branches);
        for (const auto& [column, own] : reading.columns) limits[column].narrow(own);
        comparisons.insert(comparisons.end(), reading.comparisons.begin(),
                           reading.comparisons.end());
        all.push_back({name, reinterpret_cast<Expr*>(expression),
                       target.columns_in(expression, table),
                       name.empty() ? std::min(reading.form, Rule::Form::known) : reading.form});
    };
    for (int i = 0; table->rd_att->constr != nullptr && i < table->rd_att->constr->num_check; ++i) {
        const std::string name = table->rd_att->constr->check[i].ccname;
        Node* check = simplified(pg::call(stringToNode, table->rd_att->constr->check[i].ccbin));
        const List* parts = pg::call(make_ands_implicit, reinterpret_cast<Expr*>(check));
        for (Node* part : pg::items<Node>(parts)) add(name, part, Branches::first);
    }
    if (List* own = pg::call(RelationGetPartitionQual, table))
        add("", simplified(pg::call(make_ands_explicit, own)), Branches::all);
    if (const Expr* bounds = pg::call(partition_bounds, table, table, true))
        add("", simplified(bounds), Branches::all);

    // A column with gaps cannot follow another.
    for (Rule& rule : all) {
        const auto has_gaps = [&](std::size_t column) { return limits[column].spans.size() > 1; };
        if (rule.columns.size() > 1 && std::ranges::any_of(rule.columns, has_gaps))
            rule.form = std::max(rule.form, Rule::Form::known);
    }

    preferred = limits;
    if (const Expr* bounds = pg::call(partition_bounds, table, table, false)) {
        for (auto [column, own] :
             read_condition(target, simplified(bounds), Branches::any).columns) {
            own.narrow(limits[column]);
            if (!own.spans.empty() && !(own.values && own.values->empty())) preferred[column] = own;
        }
    }
}

}  // namespace quarry::populate
