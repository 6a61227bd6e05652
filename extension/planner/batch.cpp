// A nested loop searches once for each outer row. This node, on its outer side, reads rows ahead
// and has their searches run together. The loop then goes on as ever, and finds the results
// waiting.
#include "extension/planner/paths.h"
#include "extension/planner/search_node.h"

namespace quarry::planner {
namespace {

using pg::as;

// A LIMIT above may want only a few rows, so batches start small.
constexpr std::size_t kFirstBatch = 16;
constexpr std::size_t kBatchGrowth = 16;
constexpr std::size_t kMaxBatch = 16384;
constexpr std::size_t kMinBatchBytes = 16 * kMiB;

Plan* make_batch_plan(PlannerInfo* /*root*/, RelOptInfo* /*outer*/, CustomPath* /*path*/,
                      List* targets, List* /*conditions*/, List* children) {
    return plan_over(targets, children, kBatchMethods);
}

constexpr CustomPathMethods kBatchPathMethods{"quarry batch", make_batch_plan, nullptr};

// Whether it is a search each time that it runs.
bool is_search(Path* path) {
    while (input_of(path) != nullptr && !IsA(path, NestPath)) path = *input_of(path);
    if (IsA(path, CustomPath) && ScanPath::of(path) == nullptr)
        return std::string_view(as<CustomPath>(path)->methods->CustomName) ==
               kMergeMethods.CustomName;
    List** parts = parts_of(path);
    if (parts == nullptr) return ScanPath::of(path) != nullptr;
    return *parts != NIL && std::ranges::all_of(pg::items<Path>(*parts), is_search);
}

List* children_of(const Plan* plan) {
    if (IsA(plan, Append)) return as<Append>(plan)->appendplans;
    if (IsA(plan, MergeAppend)) return as<MergeAppend>(plan)->mergeplans;
    if (IsA(plan, CustomScan)) return as<CustomScan>(plan)->custom_plans;
    if (IsA(plan, SubqueryScan)) return lappend(NIL, as<SubqueryScan>(plan)->subplan);
    return lappend(lappend(NIL, outerPlan(plan)), innerPlan(plan));
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the plan, and checked
const NestLoop* loop_over(const Plan* outer, const List* plans) {
    check_stack_depth();
    for (const Plan* plan : pg::items<Plan>(plans)) {
        if (plan == nullptr) continue;
        if (IsA(plan, NestLoop) && outerPlan(plan) == outer) return as<NestLoop>(plan);
        if (const NestLoop* found = loop_over(outer, children_of(plan))) return found;
    }
    return nullptr;
}

// Not those behind a condition, which may be there to keep a bad query from them.
// NOLINTNEXTLINE(misc-no-recursion): likewise
List* searches_in(const Plan* plan) {
    check_stack_depth();
    if (plan == nullptr || (IsA(plan, Result) && as<Result>(plan)->resconstantqual != nullptr))
        return NIL;
    if (is_node(plan, kScanMethods) || is_node(plan, kMergeMethods))
        return lappend(NIL, as<Plan>(plan));
    List* found = NIL;
    for (const Plan* child : pg::items<Plan>(children_of(plan)))
        found = list_concat(found, searches_in(child));
    return found;
}

class Batch {
public:
    Batch(CustomScanState* node, int flags)
        : node_(node),
          outer_(start_child(node, flags)),
          memory_(pg::guard([] {
              return AllocSetContextCreate(CurrentMemoryContext, "quarry batch",
                                           ALLOCSET_DEFAULT_SIZES);
          })),
          row_(pg::call(ExecInitExtraTupleSlot, node->ss.ps.state, ExecGetResultType(outer_),
                        &TTSOpsMinimalTuple)) {}

    TupleTableSlot* next() {
        if (!std::exchange(is_linked_, true)) link();
        if (searches_.empty()) return pass_on(node_, pg::call(ExecProcNode, outer_));
        if (next_ == rows_.size()) read_ahead();
        if (next_ == rows_.size()) return nullptr;
        for (auto& [search, searched] : searches_) {
            if (next_ == searched)
                searched += search->prefetch(rows_.size() - next_,
                                             [&](std::size_t i) { set_parameters(next_ + i); });
        }
        return pass_on(node_, pg::call(ExecStoreMinimalTuple, rows_[next_++], row_, false));
    }

    void rescan() {
        rows_.clear();
        next_ = 0;
        is_done_ = false;
        rescan_child(node_, outer_);
    }

    void end() { pg::call(ExecEndNode, outer_); }
    void explain(List* /*ancestors*/, ExplainState* /*state*/) const {}

private:
    void link() {
        const EState* state = node_->ss.ps.state;
        const PlannedStmt* whole = state->es_plannedstmt;
        loop_ = pg::guard([&] {
            return loop_over(node_->ss.ps.plan,
                             lappend(list_copy(whole->subplans), whole->planTree));
        });
        if (loop_ == nullptr) return;
        for (const Plan* plan : pg::items<Plan>(pg::call(searches_in, innerPlan(loop_)))) {
            if (SearchNode* search = SearchNode::find(state, plan);
                search != nullptr && search->can_prefetch())
                searches_.emplace_back(search, 0);
        }
    }

    void read_ahead() {
        pg::call(ExecClearTuple, row_);
        MemoryContextReset(memory_);
        rows_.clear();
        next_ = 0;
        for (auto& [search, searched] : searches_) searched = 0;
        for (std::size_t bytes = 0; !is_done_ && rows_.size() < size_ &&
                                    bytes < std::max(kMinBatchBytes, work_mem * kKiB);) {
            TupleTableSlot* row = pg::call(ExecProcNode, outer_);
            is_done_ = TupIsNull(row);
            if (is_done_) break;
            const pg::InContext batch_memory(memory_);
            bytes += rows_.emplace_back(pg::call(ExecCopySlotMinimalTuple, row))->t_len;
        }
        size_ = std::min(size_ * kBatchGrowth, kMaxBatch);
    }

    // As the loop will.
    void set_parameters(std::size_t row) {
        const TupleTableSlot* outer =
            pass_on(node_, pg::call(ExecStoreMinimalTuple, rows_[row], row_, false));
        for (const NestLoopParam* parameter : pg::items<NestLoopParam>(loop_->nestParams)) {
            ParamExecData& own = node_->ss.ps.state->es_param_exec_vals[parameter->paramno];
            own.value = outer->tts_values[parameter->paramval->varattno - 1];
            own.isnull = outer->tts_isnull[parameter->paramval->varattno - 1];
        }
    }

    CustomScanState* node_;
    PlanState* outer_;
    MemoryContext memory_;
    TupleTableSlot* row_;

    bool is_linked_ = false;
    const NestLoop* loop_ = nullptr;
    // Each with the number of rows that it has dealt with.
    std::vector<std::pair<SearchNode*, std::size_t>> searches_;
    std::vector<MinimalTuple> rows_;
    std::size_t next_ = 0;
    std::size_t size_ = kFirstBatch;
    bool is_done_ = false;
};

}  // namespace

const CustomScanMethods kBatchMethods{"quarry batch", create_state<Batch>};

void batch_nested_loops(PlannerInfo* root, RelOptInfo* join) {
    if (may_recheck(root)) return;
    for (const List* paths : {join->pathlist, join->partial_pathlist}) {
        for (auto* loop : pg::items<JoinPath>(paths)) {
            if (!IsA(loop, NestPath)) continue;
            Path*& outer = loop->outerjoinpath;
            const bool is_batched =
                IsA(outer, CustomPath) && as<CustomPath>(outer)->methods == &kBatchPathMethods;
            Path*& inner = loop->innerjoinpath;
            if (is_batched || outer->param_info != nullptr ||
                !bms_overlap(PATH_REQ_OUTER(inner), outer->parent->relids) || !is_search(inner))
                continue;
            outer = path_over(outer, kBatchPathMethods);
            inner = with_partitions_merged(root, inner);
        }
    }
}

}  // namespace quarry::planner
