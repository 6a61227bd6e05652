// The paths of the custom scan: in the order of a distance, within a bound on it, or both.
#include "extension/planner/paths.h"

#include "extension/planner/cost.h"
#include "extension/storage/catalog.h"

extern "C" {
#include <access/genam.h>
#include <access/relation.h>
#include <catalog/pg_opclass.h>
#include <optimizer/appendinfo.h>
#include <optimizer/clauses.h>
#include <optimizer/cost.h>
#include <optimizer/optimizer.h>
#include <optimizer/pathnode.h>
#include <optimizer/paths.h>
#include <optimizer/restrictinfo.h>
#include <utils/lsyscache.h>
}

namespace quarry::planner {
namespace {

using pg::as;

const AppendRelInfo* parent_link(const PlannerInfo* root, Index table) {
    return root->append_rel_array != nullptr ? root->append_rel_array[table] : nullptr;
}

// From the Vars of the topmost parent.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the partitions
Node* for_child(PlannerInfo* root, Node* expression, Index table) {
    auto* link = as<AppendRelInfo>(parent_link(root, table));
    if (link == nullptr) return expression;
    return adjust_appendrel_attrs(root, for_child(root, expression, link->parent_relid), 1, &link);
}

// A bound counts only if it is on the scan's own query, and that is the same for all rows.
std::optional<Bound> bound_for(const Scores& scores, const RestrictInfo* condition,
                               const Score* score) {
    const std::optional<Bound> bound =
        condition->pseudoconstant ? std::nullopt : scores.bound_in(as<Node>(condition->clause));
    return bound && (score == nullptr || equal(bound->score.query, score->query)) ? bound
                                                                                  : std::nullopt;
}

// The scan meets such a test by leaving out its NULLs.
bool tests_not_null(const RestrictInfo* condition, IndexOptInfo* index) {
    const auto* test = as<NullTest>(condition->clause);
    return IsA(test, NullTest) && test->nulltesttype == IS_NOT_NULL && !test->argisrow &&
           match_index_to_operand(as<Node>(test->arg), 0, index);
}

Plan* make_plan(PlannerInfo* root, RelOptInfo* table, CustomPath* path, List* targets,
                List* conditions, List* children) {
    const ScanPath& own = *ScanPath::of(&path->path);
    const Scores scores(root, own.index);
    auto* roles = static_cast<Role*>(palloc(sizeof(Role) * (list_length(conditions) + 1)));
    auto* kinds = static_cast<ScanPlan::BoundKind*>(
        palloc(sizeof(ScanPlan::BoundKind) * (list_length(conditions) + 1)));
    std::size_t count = 0;

    // A partitionwise join may have changed the Vars of a parameter since the path was made.
    std::optional<Score> score = own.settings.is_ordered ? std::optional(own.score) : std::nullopt;
    const auto is_join = [&](const RestrictInfo* condition) {
        return !list_member_ptr(table->baserestrictinfo, condition);
    };
    for (const RestrictInfo* condition : pg::items<RestrictInfo>(conditions)) {
        const std::optional<Bound> bound = bound_for(scores, condition, nullptr);
        if (!score && bound && is_join(condition) == (path->path.param_info != nullptr))
            score = bound->score;
    }
    if (!score) elog(ERROR, "a quarry scan has lost its bound");

    CustomScan* scan = makeNode(CustomScan);
    ScanPlan plan{own.settings, {}, {}, score->whole, score->query, own.offset, own.count};
    plan.settings.form = score->form;
    Relation index = index_open(own.index->indexoid, NoLock);
    for (const RestrictInfo* condition : pg::items<RestrictInfo>(conditions)) {
        if (condition->pseudoconstant) continue;
        Role role = Role::residual;
        if (const std::optional<Bound> bound = bound_for(scores, condition, &*score)) {
            role = Role::bound;
            kinds[list_length(plan.bound_scores)] = {bound->score.form, bound->score.rises};
            plan.bound_scores = lappend(plan.bound_scores, bound->score.whole);
            plan.bound_limits = lappend(plan.bound_limits, bound->limit);
        } else if (tests_not_null(condition, own.index)) {
            role = Role::implied;
            plan.settings.wants_nulls = false;
        } else if (!is_join(condition) && !list_member_ptr(own.index->indrestrictinfo, condition)) {
            role = Role::implied;
        } else if (search::is_pushable(as<Node>(condition->clause),
                                       search::IncludedColumns::of(table->relid, index))) {
            role = Role::pushed;
        }
        roles[count++] = role;
        List*& list = role == Role::residual ? scan->scan.plan.qual : plan.others;
        list = lappend(list, condition->clause);
    }
    index_close(index, NoLock);
    plan.roles = std::span(roles, count);
    plan.bound_kinds = std::span(kinds, list_length(plan.bound_scores));
    plan.put(scan);

    // Of a bitmap heap scan it takes only the scans of indexes.
    if (children != NIL) {
        auto* heap = as<Plan>(linitial(children));
        while (!IsA(heap, BitmapHeapScan)) heap = outerPlan(heap);
        scan->custom_plans = lappend(NIL, outerPlan(heap));
    }
    scan->scan.plan.targetlist = targets;
    scan->scan.scanrelid = table->relid;
    scan->flags = path->flags;
    scan->methods = &kScanMethods;
    return &scan->scan.plan;
}

List* keep_private(PlannerInfo* /*root*/, List* own, RelOptInfo* /*child*/) { return own; }

constexpr CustomPathMethods kPathMethods{"quarry", make_plan, keep_private};

// add_path() may have dropped it for a cheaper scan, which says nothing of its use as a filter.
Path* bitmap_path(PlannerInfo* root, RelOptInfo* table) {
    if (!enable_bitmapscan || table->baserestrictinfo == NIL ||
        std::ranges::all_of(pg::items<IndexOptInfo>(table->indexlist), is_quarry_index))
        return nullptr;
    const auto find = [&]() -> Path* {
        for (Path* path : pg::items<Path>(table->pathlist)) {
            if (IsA(path, BitmapHeapPath) && path->param_info == nullptr)
                return as<Path>(copy_of(*as<BitmapHeapPath>(path)));
        }
        return nullptr;
    };
    if (Path* found = find()) return found;
    List* const paths = std::exchange(table->pathlist, NIL);
    List* const partial_paths = std::exchange(table->partial_pathlist, NIL);
    List* const indexes = std::exchange(table->indexlist, NIL);
    for (const IndexOptInfo* index : pg::items<IndexOptInfo>(indexes)) {
        IndexOptInfo* own = copy_of(*index);
        own->amhasgettuple = false;
        if (index->amhasgetbitmap) table->indexlist = lappend(table->indexlist, own);
    }
    create_index_paths(root, table);
    Path* found = find();
    table->pathlist = paths;
    table->partial_pathlist = partial_paths;
    table->indexlist = indexes;
    return found;
}

// The order of the query's first sort key, if the index gives it.
std::optional<ScanPath> ordered_path(PlannerInfo* root, const Scores& scores, ScanPath path) {
    if (root->query_pathkeys == NIL) return std::nullopt;
    const auto* key = as<PathKey>(linitial(root->query_pathkeys));
    if (key->pk_eclass->ec_has_volatile ||
        key->pk_opfamily != get_opclass_family(FLOAT8_BTREE_OPS_OID))
        return std::nullopt;
    const RelOptInfo* table = path.index->rel;
    for (const EquivalenceMember* member :
         pg::items<EquivalenceMember>(key->pk_eclass->ec_members)) {
        if (member->em_is_child ||
            !bms_equal(member->em_relids,
                       IS_OTHER_REL(table) ? table->top_parent_relids : table->relids))
            continue;
        const std::optional<Score> score =
            scores.score_in(for_child(root, as<Node>(member->em_expr), table->relid));
        if (!score || score->rises == descends(key)) continue;
        path.score = *score;
        path.settings.is_ordered = true;
        path.settings.descends = descends(key);
        path.settings.nulls_first = key->pk_nulls_first;
        return path;
    }
    return std::nullopt;
}

bool is_plain_top_n(const PlannerInfo* root) {
    const Query* query = root->parse;
    return query->limitCount != nullptr && root->sort_pathkeys != NIL && !query->hasAggs &&
           query->groupClause == NIL && query->groupingSets == NIL && !root->hasHavingQual &&
           !query->hasWindowFuncs && query->distinctClause == NIL && !query->hasTargetSRFs;
}

class Offer {
public:
    Offer(PlannerInfo* root, IndexOptInfo* index)
        : root_(root), table_(index->rel), scores_(root, index), plain_{index, {}, {}} {
        plain_.settings.index = index->indexoid;
        plain_.settings.hides_rows = hides_rows(root, table_);
    }

    // Returns a path that every page of the query must take, whatever its LIMIT and OFFSET would
    // make cheapest: an exact page could repeat a row of an approximate one.
    Path* add_paths(List*& paths) {
        std::optional<ScanPath> own = ordered_path(root_, scores_, plain_);
        std::optional<Bound> bound;
        for (const RestrictInfo* condition : pg::items<RestrictInfo>(table_->baserestrictinfo)) {
            if (!bound) bound = bound_for(scores_, condition, own ? &own->score : nullptr);
        }
        if (own && prepare()) {
            own->may_approximate = !bound && may_approximate();
            Path* path = make(*own, bound.has_value(), nullptr);
            if (own->may_approximate && is_plain_top_n(root_) && !client::search_effort().exact())
                return path;
            paths = lappend(paths, path);
        }
        if (bound && prepare()) paths = lappend(paths, make(within(*bound), true, nullptr));
        for (const RestrictInfo* condition : pg::items<RestrictInfo>(table_->joininfo)) {
            bound = bound_for(scores_, condition, nullptr);
            if (!bound || !join_clause_is_movable_to(as<RestrictInfo>(condition), table_) ||
                !prepare())
                continue;
            ParamPathInfo* outer = get_baserel_parampathinfo(
                root_, table_, bms_difference(condition->clause_relids, table_->relids));
            if (outer != nullptr && list_member_ptr(outer->ppi_clauses, condition))
                paths = lappend(paths, make(within(*bound), true, outer));
        }
        return nullptr;
    }

private:
    ScanPath within(const Bound& bound) const {
        ScanPath path = plain_;
        path.score = bound.score;
        return path;
    }

    // Returns whether the index may be used. How far a scan of pgvector's inner products reads
    // depends on the longest vector, hidden or not.
    bool prepare() {
        if (facts_) return is_usable_;
        facts_ = facts_of(plain_.index);
        is_usable_ = !(plain_.settings.hides_rows && facts_->depends_on_norms);
        bitmap_ = bitmap_path(root_, table_);
        return is_usable_;
    }

    bool may_approximate() const {
        const auto is_volatile = [](const RestrictInfo* condition) {
            return contain_volatile_functions(as<Node>(condition));
        };
        return facts_ && facts_->can_approximate && !plain_.settings.hides_rows &&
               root_->rowMarks == NIL && bms_membership(root_->all_baserels) == BMS_SINGLETON &&
               std::ranges::none_of(pg::items<RestrictInfo>(table_->baserestrictinfo), is_volatile);
    }

    Path* make(ScanPath own, bool is_bounded, ParamPathInfo* outer) const {
        List* filters = NIL;
        for (const List* conditions :
             {table_->baserestrictinfo, outer != nullptr ? outer->ppi_clauses : NIL}) {
            for (RestrictInfo* condition : pg::items<RestrictInfo>(conditions)) {
                if (!bound_for(scores_, condition, &own.score))
                    filters = lappend(filters, condition);
            }
        }
        own.settings.rows =
            !is_bounded ? table_->rows
                        : table_->tuples * clauselist_selectivity(root_, filters,
                                                                  static_cast<int>(table_->relid),
                                                                  JOIN_INNER, nullptr);
        CustomPath* path = makeNode(CustomPath);
        path->path.pathtype = T_CustomScan;
        path->path.parent = table_;
        path->path.pathtarget = table_->reltarget;
        path->path.param_info = outer;
        path->path.parallel_safe =
            table_->consider_parallel && is_parallel_safe(root_, own.score.whole);
        path->path.rows = outer != nullptr ? outer->ppi_rows : table_->rows;
        if (own.settings.is_ordered)
            path->path.pathkeys = lappend(NIL, linitial(root_->query_pathkeys));
        path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
        if (bitmap_ != nullptr) path->custom_paths = lappend(NIL, bitmap_);
        path->custom_private = lappend(NIL, copy_of(own));
        path->methods = &kPathMethods;
        cost_scan(
            root_, &path->path,
            {facts_.value_or(IndexFacts()), own.may_approximate, is_bounded, own.score.query});
        return &path->path;
    }

    PlannerInfo* root_;
    RelOptInfo* table_;
    Scores scores_;
    ScanPath plain_;
    std::optional<IndexFacts> facts_;
    bool is_usable_ = false;
    Path* bitmap_ = nullptr;
};

bool is_heap(const RangeTblEntry* entry) {
    Relation table = relation_open(entry->relid, NoLock);
    const bool heap = table->rd_tableam == GetHeapamTableAmRoutine();
    relation_close(table, NoLock);
    return heap;
}

}  // namespace

const ScanPath* ScanPath::of(const Path* path) {
    if (!IsA(path, CustomPath) || as<CustomPath>(path)->methods != &kPathMethods) return nullptr;
    return as<ScanPath>(linitial(as<CustomPath>(path)->custom_private));
}

Path* ScanPath::in(const Path* path) const {
    CustomPath* copy = copy_of(*as<CustomPath>(path));
    copy->custom_private = lappend(NIL, copy_of(*this));
    return &copy->path;
}

bool hides_rows(const PlannerInfo* root, const RelOptInfo* table) {
    for (Index own = table->relid;; own = parent_link(root, own)->parent_relid) {
        if (root->simple_rte_array[own]->securityQuals != NIL) return true;
        if (parent_link(root, own) == nullptr) return false;
    }
}

void add_scan_paths(PlannerInfo* root, RelOptInfo* table, const RangeTblEntry* entry) {
    const auto indexes = pg::items<IndexOptInfo>(table->indexlist);
    if (std::ranges::none_of(indexes, is_quarry_index) || !enable_indexscan ||
        !client::custom_scan_enabled() || entry->inh || entry->tablesample != nullptr ||
        !bms_is_empty(table->lateral_relids) || IS_DUMMY_REL(table) || !is_heap(entry))
        return;
    // Only such a scan can evaluate WHERE CURRENT OF.
    for (const Path* path : pg::items<Path>(table->pathlist)) {
        if (IsA(path, TidPath) && path->param_info == nullptr) return;
    }
    List* paths = NIL;
    Path* forced = nullptr;
    for (IndexOptInfo* index : indexes) {
        if (!is_quarry_index(index) || index->hypothetical ||
            (index->indpred != NIL && !index->predOK))
            continue;
        Path* own = Offer(root, index).add_paths(paths);
        if (own != nullptr && (forced == nullptr || own->startup_cost < forced->startup_cost))
            forced = own;
    }
    if (forced != nullptr) {
        table->pathlist = lappend(NIL, forced);
        table->partial_pathlist = NIL;
        return;
    }
    for (Path* path : pg::items<Path>(paths)) {
        for (int i = list_length(table->pathlist); path->pathkeys != NIL && i-- > 0;) {
            if (is_index_scan(as<Path>(list_nth(table->pathlist, i))))
                table->pathlist = list_delete_nth_cell(table->pathlist, i);
        }
        add_path(table, path);
    }
}

Path* path_over(Path* child, const CustomPathMethods& methods) {
    CustomPath* path = makeNode(CustomPath);
    path->path = *child;
    path->path.type = T_CustomPath;
    path->path.pathtype = T_CustomScan;
    path->path.parallel_aware = false;
    path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
    path->custom_paths = lappend(NIL, child);
    path->methods = &methods;
    return &path->path;
}

Plan* plan_over(List* targets, List* children, const CustomScanMethods& methods) {
    CustomScan* scan = makeNode(CustomScan);
    scan->scan.plan.targetlist = targets;
    scan->custom_scan_tlist = as<List>(copyObjectImpl(as<Plan>(linitial(children))->targetlist));
    scan->custom_plans = children;
    scan->flags = CUSTOMPATH_SUPPORT_PROJECTION;
    scan->methods = &methods;
    return &scan->scan.plan;
}

}  // namespace quarry::planner
