// What the nodes above a scan mean for it: its LIMIT, whether it may be approximate, and whether
// the scans of partitions can be one search.
#include "extension/planner/paths.h"

extern "C" {
#include <catalog/pg_opfamily.h>
#include <optimizer/clauses.h>
#include <optimizer/cost.h>
#include <optimizer/optimizer.h>
#include <optimizer/pathnode.h>
#include <optimizer/paths.h>
#include <utils/fmgroids.h>
}

namespace quarry::planner {
namespace {

using pg::as;
using search::Accuracy;

Plan* make_merge_plan(PlannerInfo* /*root*/, RelOptInfo* /*parent*/, CustomPath* /*path*/,
                      List* targets, List* /*conditions*/, List* children) {
    return plan_over(targets, children, kMergeMethods);
}

constexpr CustomPathMethods kMergePathMethods{"quarry merge", make_merge_plan, nullptr};

template <typename Visit>
void* with_input(Path* path, const Visit& visit) {
    switch (nodeTag(path)) {
        case T_LimitPath:
            return visit(as<LimitPath>(path), &LimitPath::subpath);
        case T_LockRowsPath:
            return visit(as<LockRowsPath>(path), &LockRowsPath::subpath);
        case T_ProjectionPath:
            return visit(as<ProjectionPath>(path), &ProjectionPath::subpath);
        case T_SortPath:
            return visit(as<SortPath>(path), &SortPath::subpath);
        case T_IncrementalSortPath:
            return visit(as<IncrementalSortPath>(path), &SortPath::subpath);
        case T_WindowAggPath:
            return visit(as<WindowAggPath>(path), &WindowAggPath::subpath);
        case T_UpperUniquePath:
            return visit(as<UpperUniquePath>(path), &UpperUniquePath::subpath);
        case T_AggPath:
            return visit(as<AggPath>(path), &AggPath::subpath);
        case T_SubqueryScanPath:
            return visit(as<SubqueryScanPath>(path), &SubqueryScanPath::subpath);
        case T_MemoizePath:
            return visit(as<MemoizePath>(path), &MemoizePath::subpath);
        case T_NestPath:
            return visit(as<NestPath>(path), &JoinPath::outerjoinpath);
        default:
            return nullptr;
    }
}

bool is_rank(const Node* node) {
    const Oid function = IsA(node, WindowFunc) ? as<WindowFunc>(node)->winfnoid : InvalidOid;
    return function == F_RANK_ || function == F_DENSE_RANK_ || function == F_ROW_NUMBER;
}

// Such a window puts out each row as it comes.
bool only_ranks(const WindowAggPath* window) {
    return window->winclause->partitionClause == NIL && window->qual == NIL &&
           !pg::any_node(window->path.pathtarget->exprs,
                         [](Node* node) { return IsA(node, WindowFunc) && !is_rank(node); });
}

// Under whatever projection.
const ScanPath* scan_in(const Path* path) {
    return ScanPath::of(IsA(path, ProjectionPath) ? as<ProjectionPath>(path)->subpath : path);
}

bool can_merge(const PlannerInfo* root, const Path* path, const List* parts) {
    if (list_length(parts) < 2 || may_recheck(root) || path->parallel_aware ||
        contain_volatile_functions(as<Node>(path->pathtarget->exprs)))
        return false;
    // The partitions of one table have the same arithmetic on their distances, unlike a union's
    // tables.
    const Index parent = path->parent->relid;
    if (parent == 0 || root->simple_rte_array[parent]->rtekind != RTE_RELATION) return false;
    const ScanPath* first = scan_in(as<Path>(linitial(parts)));
    return std::ranges::all_of(pg::items<Path>(parts), [&](const Path* part) {
        const ScanPath* own = scan_in(part);
        return own != nullptr && own->index->opfamily[0] == first->index->opfamily[0] &&
               own->score.form == first->score.form &&
               own->settings.is_ordered == first->settings.is_ordered &&
               equal(own->score.query, first->score.query) &&
               pathkeys_contained_in(path->pathkeys, part->pathkeys) &&
               std::ranges::none_of(pg::items<RestrictInfo>(part->parent->baserestrictinfo),
                                    &RestrictInfo::pseudoconstant);
    });
}

struct Demand {
    Node* offset = nullptr;
    Node* count = nullptr;
    Accuracy accuracy = Accuracy::exact;
};

// The scan evaluates these a second time.
Demand demand_of(const PlannerInfo* root, const LimitPath* limit) {
    for (Node* own : {limit->limitOffset, limit->limitCount}) {
        if (contain_volatile_functions(own) || contain_subplans(own)) return {};
    }
    // The planner makes a limit of its own for a DISTINCT that has one row.
    if (limit->limitCount != root->parse->limitCount) return {};
    return {limit->limitOffset, limit->limitCount,
            limit->limitOption == LIMIT_OPTION_WITH_TIES ? Accuracy::ascending : Accuracy::page};
}

Demand demand_below(const Path* path, Demand demand) {
    switch (nodeTag(path)) {
        case T_ProjectionPath:
            return demand;
        case T_WindowAggPath:
            if (!only_ranks(as<WindowAggPath>(path))) return {};
            [[fallthrough]];
        case T_IncrementalSortPath:
        case T_UpperUniquePath:
            if (demand.accuracy == Accuracy::page) demand.accuracy = Accuracy::ascending;
            return demand;
        case T_LockRowsPath:
        case T_NestPath:
            return {demand.offset, demand.count};
        default:
            return {};
    }
}

// Returns the path itself if nothing under it is a quarry scan.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the plan, and checked
Path* pass_down(PlannerInfo* root, Path* path, Demand demand) {
    check_stack_depth();
    if (const ScanPath* scan = ScanPath::of(path)) {
        ScanPath own = *scan;
        own.offset = demand.offset;
        own.count = demand.count;
        if (own.may_approximate) own.settings.accuracy = demand.accuracy;
        return own.in(path);
    }
    if (List** parts = parts_of(path)) {
        const bool merges = can_merge(root, path, *parts);
        if (!merges && list_length(*parts) > 1) demand.accuracy = Accuracy::exact;
        List* changed = NIL;
        for (Path* part : pg::items<Path>(*parts))
            changed = lappend(changed, pass_down(root, part, demand));
        if (std::ranges::equal(pg::items<Path>(changed), pg::items<Path>(*parts))) return path;
        if (!merges) {
            Path* copy = IsA(path, AppendPath) ? &copy_of(*as<AppendPath>(path))->path
                                               : &copy_of(*as<MergeAppendPath>(path))->path;
            *parts_of(copy) = changed;
            return copy;
        }
        AppendPath* append = makeNode(AppendPath);
        append->path = *path;
        append->path.type = T_AppendPath;
        append->path.pathtype = T_Append;
        append->path.pathkeys = NIL;
        append->subpaths = changed;
        append->first_partial_path = list_length(changed);
        append->limit_tuples = -1;
        Path* merge = path_over(&append->path, kMergePathMethods);
        merge->pathkeys = path->pathkeys;
        return merge;
    }
    Path** input = input_of(path);
    if (input == nullptr || IsA(path, SubqueryScanPath)) return path;
    Path* changed = pass_down(
        root, *input,
        IsA(path, LimitPath) ? demand_of(root, as<LimitPath>(path)) : demand_below(path, demand));
    if (changed == *input) return path;
    auto* copy =
        as<Path>(with_input(path, [](auto* own, auto /*member*/) { return copy_of(*own); }));
    *input_of(copy) = changed;
    return copy;
}

bool reads_ordered_scan(Path* path) {
    while (!IsA(path, SortPath) && input_of(path) != nullptr) path = *input_of(path);
    List** parts = parts_of(path);
    const ScanPath* scan =
        scan_in(parts != nullptr && *parts != NIL ? as<Path>(linitial(*parts)) : path);
    return scan != nullptr && path->pathkeys != NIL;
}

}  // namespace

Path** input_of(Path* path) {
    return as<Path*>(with_input(path, []<typename Base>(auto* own, Path* Base::*member) {
        return &(as<Base>(own)->*member);
    }));
}

List** parts_of(Path* path) {
    if (IsA(path, AppendPath)) return &as<AppendPath>(path)->subpaths;
    return IsA(path, MergeAppendPath) ? &as<MergeAppendPath>(path)->subpaths : nullptr;
}

// ORDER BY rank() needs no sort, which PostgreSQL does not know.
void offer_rank_order(PlannerInfo* root, RelOptInfo* windows) {
    if (root->sort_pathkeys == NIL) return;
    auto* key = as<PathKey>(linitial(root->sort_pathkeys));
    const auto* rank =
        as<Node>(as<EquivalenceMember>(linitial(key->pk_eclass->ec_members))->em_expr);
    if (!is_rank(rank) || descends(key) || key->pk_opfamily != INTEGER_BTREE_FAM_OID) return;
    for (Path* path : pg::items<Path>(list_copy(windows->pathlist))) {
        const auto* window = as<WindowAggPath>(path);
        if (!IsA(path, WindowAggPath) ||
            window->winclause->winref != as<WindowFunc>(rank)->winref || !only_ranks(window) ||
            !reads_ordered_scan(path))
            continue;
        Path* ranked = &copy_of(*window)->path;
        ranked->pathkeys = lappend(NIL, key);
        windows->pathlist = lappend(windows->pathlist, ranked);
    }
}

// From 16 on, PostgreSQL tries an incremental sort for DISTINCT by itself.
void offer_sorted_distinct(PlannerInfo* root, RelOptInfo* input, RelOptInfo* distinct) {
    if (PG_VERSION_NUM >= 160000 || !enable_incremental_sort ||
        list_length(root->distinct_pathkeys) < 2 || root->parse->hasDistinctOn)
        return;
    for (Path* path : pg::items<Path>(input->pathlist)) {
        int sorted = 0;
        if (!reads_ordered_scan(path) ||
            pathkeys_count_contained_in(root->distinct_pathkeys, path->pathkeys, &sorted) ||
            sorted == 0)
            continue;
        auto* sort = as<Path>(create_incremental_sort_path(root, distinct, path,
                                                           root->distinct_pathkeys, sorted, -1));
        add_path(distinct,
                 as<Path>(create_upper_unique_path(
                     root, distinct, sort, list_length(root->distinct_pathkeys), path->rows)));
    }
}

Path* with_partitions_merged(PlannerInfo* root, Path* path) { return pass_down(root, path, {}); }

void pass_limits_down(PlannerInfo* root, RelOptInfo* final) {
    for (int i = 0; i < list_length(final->pathlist); ++i) {
        void*& path = list_nth_cell(final->pathlist, i)->ptr_value;
        path = pass_down(root, as<Path>(path), {});
    }
}

}  // namespace quarry::planner
