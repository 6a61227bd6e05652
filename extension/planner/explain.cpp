// What EXPLAIN shows of a search.
#include "extension/planner/search_node.h"
#include "extension/storage/catalog.h"

extern "C" {
#if PG_VERSION_NUM >= 180000
#include <commands/explain_format.h>
#include <commands/explain_state.h>
#endif
#include <utils/guc.h>
#include <utils/lsyscache.h>
#include <utils/ruleutils.h>
}

namespace quarry::planner {
namespace {

void show(const char* label, const std::string& text, ExplainState* state) {
    pg::call(ExplainPropertyText, label, text.c_str(), state);
}

void show_count(const char* label, std::uint64_t count, ExplainState* state) {
    pg::guard([&] { ExplainPropertyUInteger(label, nullptr, count, state); });
}

// Counts over all of an index's rows are not for those who may see only some.
bool may_count(const TableNode* table) {
    return !table->plan().settings.hides_rows &&
           index::may_count_rows(pg::OpenRelation(table->plan().settings.index).get());
}

std::string listed(const search::Strategies& used) {
    std::string names;
    for (const auto& [is_used, name] : {std::pair{used.filtered_after, "search, then filter"},
                                        {used.filtered_in_engine, "filter in the engine"},
                                        {used.masked, "filter, then search"},
                                        {used.scored_directly, "filter, then score"},
                                        {used.scanned, "sequential scan"}}) {
        if (is_used) names.append(names.empty() ? "" : "; ").append(name);
    }
    return names.empty() ? "search" : names;
}

}  // namespace

void explain_table(TableNode& table, List* ancestors, ExplainState* state) {
    const ScanPlan& plan = table.plan();
    const auto text_of = [&](void* expression) -> std::string {
        return pg::guard([&] {
            List* context =
                set_deparse_context_plan(state->deparse_cxt, table.state()->ss.ps.plan, ancestors);
            return deparse_expression(pg::as<Node>(expression), context, state->verbose, false);
        });
    };
    if (table.opened() != nullptr && table.state()->ss.ps.instrument != nullptr &&
        table.conditions().residual != NIL && state->analyze && !plan.settings.hides_rows)
        show_count("Nearest Rows Rejected", table.opened()->rejections, state);
    show("Index", pg::call(get_rel_name, plan.settings.index), state);
    if (plan.settings.is_ordered)
        show("Order By", text_of(plan.score) + (plan.settings.descends ? " DESC" : ""), state);
    if (table.bounds() != NIL)
        show("Distance Cond", text_of(pg::call(make_ands_explicit, table.bounds())), state);
    if (table.conditions().pushed != NIL)
        show("Engine Filter", text_of(pg::call(make_ands_explicit, table.conditions().pushed)),
             state);
}

void explain_search(std::span<TableNode* const> tables, search::Searcher& searcher,
                    ExplainState* state) {
    approximate::Method method = approximate::Method::exact;
    for (const TableNode* table : tables) {
        if (table->plan().settings.accuracy == search::Accuracy::exact ||
            client::search_effort().exact())
            continue;
        method =
            index::PageReader(pg::OpenRelation(table->plan().settings.index).get()).meta().method;
    }
    show("Method", approximate::kMethodNames.at(static_cast<std::size_t>(method)), state);

    const protocol::JobStats& stats = searcher.record.stats;
    const bool has_run = state->analyze && searcher.rounds > 0;
    if (has_run) {
        show("Processor", stats.used_gpu ? "gpu" : "cpu", state);
        show("Strategy", listed(searcher.tables.strategies()), state);
    } else {
        show("Processor", pg::call(GetConfigOption, "quarry.processor", false, false), state);
    }
    if (!has_run || !std::ranges::all_of(tables, may_count)) return;
    show_count("Searches", searcher.rounds, state);
    show_count("Rows Scanned", stats.rows, state);
    show_count("Rows Reranked", stats.rows_rescored, state);
    if (method == approximate::Method::lists) show_count("Lists Probed", stats.lists_probed, state);
    show_count("Cache Misses", stats.rows_uncached, state);
}

}  // namespace quarry::planner
