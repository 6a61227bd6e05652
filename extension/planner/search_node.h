// The two nodes that search: the scan of one table, and the merge of such scans.
#pragma once

#include "extension/planner/custom_node.h"
#include "extension/planner/table_node.h"

namespace quarry::planner {

class SearchNode {
public:
    SearchNode(const SearchNode&) = delete;
    SearchNode& operator=(const SearchNode&) = delete;
    virtual ~SearchNode();

    static SearchNode* find(const EState* state, const Plan* plan);

    bool can_prefetch() const;
    // Searches for up to so many outer rows, whose parameters `set_parameters` sets. Returns how
    // many.
    std::size_t prefetch(std::size_t rows, const std::function<void(std::size_t)>& set_parameters);

protected:
    explicit SearchNode(CustomScanState* node);

    // The table whose slot has the next row, or null.
    TableNode* next_row();
    void restart() {
        rows_.reset();
        is_started_ = false;
    }

    // The places of the tables that are not pruned, with the parameters as they are now.
    virtual std::vector<std::size_t> unpruned() const { return {0}; }
    virtual bool prunes() const { return false; }

    CustomScanState* node_;
    std::vector<TableNode*> tables_;
    search::Searcher searcher_;

private:
    // Nothing if no row can pass.
    std::optional<search::ScanRequest> bind();

    const Plan* plan_;
    bool is_started_ = false;
    bool is_batched_ = false;
    std::optional<search::OrderedScan> rows_;
};

// explain.cpp
void explain_table(TableNode& table, List* ancestors, ExplainState* state);
void explain_search(std::span<TableNode* const> tables, search::Searcher& searcher,
                    ExplainState* state);

}  // namespace quarry::planner
