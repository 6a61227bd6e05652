// quarry.frequent_itemsets and quarry.association_rules.
#include "extension/itemsets/mining.h"
#include "kernels/itemsets/rules.h"

extern "C" {
#include <utils/float.h>
}

namespace quarry::itemsets {
namespace {

enum class Zero : bool { refused, allowed };

Threshold next_share(pg::Call& call, const char* name, Zero zero) {
    const double share = DatumGetFloat8(call.next_required(name));
    if (share <= 1 && (zero == Zero::allowed ? share >= 0 : share > 0)) return Threshold(share);
    throw Error(
        sqlstate::invalid_parameter_value,
        {.message = concat(name, " must be ", zero == Zero::allowed ? "at least 0" : "more than 0",
                           " and at most 1, not ", pg::call(float8out_internal, share)),
         .hint = "It is a fraction: 0.05 means 5%."});
}

// What both functions take, but for the support.
struct Input {
    std::optional<std::string> items_column;
    std::optional<std::string> basket_column;
    std::uint32_t max_size;

    explicit Input(pg::Call& call)
        : items_column(call.next_name()),
          basket_column(call.next_name()),
          max_size(call.next_limit("max_size", {1})) {}
};

// Calls write(frequent, itemset) for each frequent itemset.
template <typename Write>
void find(const char* job, Oid source, const Threshold& support, const Input& input,
          const Write& write) {
    const BasketSource baskets(source, input.items_column, input.basket_column);
    client::Activity activity(job, "reading");
    client::JobRecord record;
    const client::JobTimer timer(record);
    const Frequent frequent = mine(baskets, support, input.max_size, activity, record);

    activity.begin("writing", itemsets_in(frequent.lattice));
    for_each_itemset(frequent.lattice, [&](const Path& itemset) {
        pg::check_interrupts();
        write(frequent, itemset);
        activity.step();
    });
}

}  // namespace

// (source, min_support, items_column, basket_column, max_size)
QUARRY_FUNCTION(frequent_itemsets) {
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const Threshold support = next_share(call, "min_support", Zero::refused);
    const Input input(call);

    pg::Rows rows(call);
    std::vector<std::uint32_t> items;
    find("frequent_itemsets", source, support, input,
         [&](const Frequent& frequent, const Path& itemset) {
             rows.add({frequent.names.array_of(itemset, UINT32_MAX, items),
                       pg::bigint_datum(itemset.count()),
                       Float8GetDatum(static_cast<double>(itemset.count()) / frequent.baskets)});
         });
    return pg::Rows::done();
}

// (source, min_support, min_confidence, items_column, basket_column, max_size, max_consequent)
QUARRY_FUNCTION(association_rules) {
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const Threshold support = next_share(call, "min_support", Zero::refused);
    const Threshold confidence = next_share(call, "min_confidence", Zero::allowed);
    const Input input(call);
    const RuleFinder::Limits limits{confidence, call.next_limit("max_consequent", {1})};

    pg::Rows rows(call);
    std::vector<std::uint32_t> antecedent;
    std::vector<std::uint32_t> consequent;
    find("association_rules", source, support, input,
         [&](const Frequent& frequent, const Path& itemset) {
             RuleFinder(frequent.lattice, frequent.baskets, limits)
                 .split(itemset, [&](const Rule& rule) {
                     pg::check_interrupts();
                     rows.add({frequent.names.array_of(itemset, ~rule.consequent, antecedent),
                               frequent.names.array_of(itemset, rule.consequent, consequent),
                               pg::bigint_datum(rule.with_both), Float8GetDatum(rule.support()),
                               Float8GetDatum(rule.confidence()), Float8GetDatum(rule.lift()),
                               Float8GetDatum(rule.leverage()), Float8GetDatum(rule.conviction())});
                 });
         });
    return pg::Rows::done();
}

}  // namespace quarry::itemsets
