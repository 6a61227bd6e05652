#include "extension/planner/search_node.h"

#include "extension/storage/catalog.h"

extern "C" {
#include <executor/execPartition.h>
#include <tcop/pquery.h>
}

namespace quarry::planner {
namespace {

// WHERE CURRENT OF needs the row's own place, which an index entry may not have.
bool may_be_cursor() {
    return ActivePortal != nullptr && ActivePortal->visible && ActivePortal->name[0] != '\0';
}

using pg::as;

std::unordered_multimap<const Plan*, SearchNode*> live_nodes;

class ScanNode final : public SearchNode {
public:
    ScanNode(CustomScanState* node, int flags) : SearchNode(node), table_(node, flags) {
        tables_ = {&table_};
    }

    // A merge node above does the searching, and calls this node only for the row in its slot.
    TableNode& hand_over() {
        is_merged_ = true;
        return table_;
    }

    TupleTableSlot* next() {
        if (is_merged_) return table_.project();
        if (node_->ss.ps.state->es_epq_active == nullptr)
            return next_row() != nullptr ? table_.project() : nullptr;
        const auto access = [](ScanState* node) {
            return pg::entry([&] {
                return NodeState<ScanNode>::of(node).next_row() != nullptr ? node->ss_ScanTupleSlot
                                                                           : nullptr;
            });
        };
        const auto recheck = [](ScanState* node, TupleTableSlot* row) {
            return pg::entry([&] { return NodeState<ScanNode>::of(node).table_.recheck(row); });
        };
        return pg::guard([&] { return ExecScan(&node_->ss, access, recheck); });
    }

    void rescan() {
        restart();
        PlanState* bitmap = table_.conditions().bitmap;
        pg::guard([&] {
            ExecScanReScan(&node_->ss);
            if (bitmap != nullptr && node_->ss.ps.chgParam != nullptr)
                UpdateChangedParamSet(bitmap, node_->ss.ps.chgParam);
        });
    }

    void end() {
        restart();
        table_.close();
    }

    void explain(List* ancestors, ExplainState* state) {
        explain_table(table_, ancestors, state);
        if (!is_merged_) explain_search(tables_, searcher_, state);
    }

private:
    TableNode table_;
    bool is_merged_ = false;
};

// The Append under it never runs. It prunes the partitions, and shows them in EXPLAIN.
class MergeNode final : public SearchNode {
public:
    MergeNode(CustomScanState* node, int flags)
        : SearchNode(node), append_(as<AppendState>(start_child(node, flags))) {
        if (!IsA(append_, AppendState))
            throw Error(sqlstate::internal_error, {"a quarry merge has lost its Append"});
        for (const PlanState* child : std::span(append_->appendplans, append_->as_nplans)) {
            if (!is_node(child->plan, kScanMethods))
                throw Error(sqlstate::internal_error, {"a quarry merge takes only quarry scans"});
            tables_.push_back(&NodeState<ScanNode>::of(child).hand_over());
        }
    }

    TupleTableSlot* next() {
        const TableNode* table = next_row();
        return pass_on(node_, pg::guard([&] {
                           Instrumentation* counts = append_->ps.instrument;
                           if (counts != nullptr) InstrStartNode(counts);
                           TupleTableSlot* row =
                               table != nullptr ? ExecProcNode(&table->state()->ss.ps) : nullptr;
                           if (counts != nullptr) InstrStopNode(counts, row != nullptr ? 1 : 0);
                           return row;
                       }));
    }

    void rescan() {
        restart();
        rescan_child(node_, &append_->ps);
        for (const TableNode* table : tables_) {
            if (PlanState* child = &table->state()->ss.ps; child->chgParam != nullptr)
                pg::call(ExecReScan, child);
        }
    }

    void end() {
        restart();
        pg::call(ExecEndNode, &append_->ps);
    }

    void explain(List* /*ancestors*/, ExplainState* state) {
        explain_search(tables_, searcher_, state);
    }

private:
    bool prunes() const override {
        return append_->as_prune_state != nullptr && append_->as_prune_state->do_exec_prune;
    }

    std::vector<std::size_t> unpruned() const override {
        Bitmapset* kept = !prunes() ? nullptr : pg::guard([&] {
#if PG_VERSION_NUM >= 180000
            return ExecFindMatchingSubPlans(append_->as_prune_state, false, nullptr);
#else
            return ExecFindMatchingSubPlans(append_->as_prune_state, false);
#endif
        });
        std::vector<std::size_t> places;
        for (int i = 0; i < append_->as_nplans; ++i) {
            if (!prunes() || bms_is_member(i, kept)) places.push_back(i);
        }
        bms_free(kept);
        return places;
    }

    AppendState* append_;
};

}  // namespace

const CustomScanMethods kScanMethods{"quarry", create_state<ScanNode>};
const CustomScanMethods kMergeMethods{"quarry merge", create_state<MergeNode>};

SearchNode::SearchNode(CustomScanState* node) : node_(node), plan_(node->ss.ps.plan) {
    live_nodes.emplace(plan_, this);
}

SearchNode::~SearchNode() {
    const auto [first, last] = live_nodes.equal_range(plan_);
    live_nodes.erase(
        std::find_if(first, last, [&](const auto& entry) { return entry.second == this; }));
}

SearchNode* SearchNode::find(const EState* state, const Plan* plan) {
    const auto [first, last] = live_nodes.equal_range(plan);
    const auto found = std::find_if(
        first, last, [&](const auto& entry) { return entry.second->node_->ss.ps.state == state; });
    return found != last ? found->second : nullptr;
}

std::optional<search::ScanRequest> SearchNode::bind() {
    const std::vector<std::size_t> places = unpruned();
    if (places.empty()) return std::nullopt;
    if (places.back() >= pg::kMaxPartitions)
        throw Error(sqlstate::program_limit_exceeded,
                    {concat("a search has more than ", pg::kMaxPartitions, " partitions")});
    std::vector<search::IndexedTable*> opened;
    std::optional<std::string> signature = "";
    for (const std::size_t place : places) {
        const bool is_new = tables_[place]->opened() == nullptr;
        opened.push_back(&tables_[place]->open(place));
        if (is_new && (is_batched_ || !may_be_cursor())) tables_[place]->allow_index_only();
        const std::optional<std::string> own = tables_[place]->bind();
        if (!own) signature.reset();
        if (own && signature && (prunes() || !own->empty()))
            signature->append(std::to_string(place)).append("/").append(*own);
    }
    searcher_.tables.assign(std::move(opened));

    search::ScanRequest request = tables_[places.front()]->request();
    request.signature = std::move(signature);
    if (request.query.empty()) {
        if (request.nulls == search::ScanRequest::Nulls::none) return std::nullopt;
        return request;
    }
    searcher_.tables.expect_query(request.query, node_->ss.ps.state->es_snapshot);
    const search::BestValue best(request, searcher_.tables.tables());
    bool any = false;
    for (const std::size_t place : places) {
        any |= tables_[place]->widen(request, best, !any);
        // A partition may be too small for its index to approximate.
        if (request.count)
            request.accuracy = std::max(request.accuracy, tables_[place]->plan().settings.accuracy);
    }
    return any ? std::optional(std::move(request)) : std::nullopt;
}

TableNode* SearchNode::next_row() {
    const pg::InContext query_memory(node_->ss.ps.state->es_query_cxt);
    if (!std::exchange(is_started_, true)) {
        if (std::optional<search::ScanRequest> request = bind()) {
            for (const search::IndexedTable* table : searcher_.tables.tables())
                index::count_scan(table->index.get());
            rows_.emplace(searcher_, std::move(*request));
        }
    }
    if (const search::ScannedTable* table = rows_ ? rows_->next() : nullptr)
        return tables_[table->id_base >> search::kTableShift];
    if (tables_.size() == 1)
        pg::call(ExecClearTuple, tables_.front()->state()->ss.ss_ScanTupleSlot);
    return nullptr;
}

bool SearchNode::can_prefetch() const {
    return std::ranges::all_of(tables_, &TableNode::can_prefetch);
}

// A query that is no vector is left for the loop to report, if it gets that far.
std::size_t SearchNode::prefetch(std::size_t rows,
                                 const std::function<void(std::size_t)>& set_parameters) {
    const pg::InContext query_memory(node_->ss.ps.state->es_query_cxt);
    is_batched_ = true;
    restart();
    const auto bind_row = [&](std::size_t row) -> std::optional<search::ScanRequest> {
        set_parameters(row);
        try {
            std::optional<search::ScanRequest> request = bind();
            if (request && !request->query.empty() && searcher_.tables.has_vectors())
                return request;
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): see above
        }
        return std::nullopt;
    };
    return searcher_.prefetch(rows, bind_row, prunes());
}

}  // namespace quarry::planner
