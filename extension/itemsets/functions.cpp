// quarry.frequent_itemsets and quarry.association_rules.
#include "extension/itemsets/mining.h"
#include "extension/source/arguments.h"
#include "kernels/itemsets/condensed.h"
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

// Until ALTER EXTENSION UPDATE, a function is declared with only so many arguments.
bool has_more_than(const pg::Call& call, int arguments) { return call.info()->nargs > arguments; }

double next_lift(pg::Call& call) {
    const double lift = DatumGetFloat8(call.next().value_or(Float8GetDatum(0)));
    if (lift >= 0) return lift;
    throw Error(
        sqlstate::invalid_parameter_value,
        {.message = concat("min_lift must be at least 0, not ", pg::call(float8out_internal, lift)),
         .hint = "A lift of 1 means that the two sides are independent."});
}

using Texts = std::optional<std::vector<std::string>>;

Texts next_consequent(pg::Call& call) {
    Texts texts = source::next_strings(call, "consequent");
    if (!texts || !texts->empty()) return texts;
    throw Error(sqlstate::invalid_parameter_value,
                {.message = "consequent must not be empty", .hint = "NULL allows any item."});
}

// By rank. The name of one of `columns` stands for all of its items.
std::vector<bool> allowed_consequents(const Frequent& frequent, std::span<const std::string> wanted,
                                      const source::ColumnNames& columns) {
    std::vector<bool> allowed(frequent.lattice.empty() ? 0 : frequent.lattice[0].size());
    for (const std::string& text : wanted) {
        pg::check_interrupts();
        const bool is_column = columns && std::ranges::count(*columns, text) > 0;
        const std::string prefix = text + "=";
        bool any = false;
        for (std::uint32_t rank = 0; rank < allowed.size(); ++rank) {
            const std::string_view name = frequent.names.of_rank(rank);
            if (is_column ? name.starts_with(prefix) : name == text) allowed[rank] = any = true;
        }
        if (any) continue;
        pg::notice(concat(pg::excerpt(text), " of consequent is no frequent item"),
                   "Write it as quarry.frequent_itemsets does, or lower min_support.");
    }
    return allowed;
}

// Only the itemsets of one item more tell which are closed or maximal.
Frequent mine_one_more(const BasketSource& baskets, const Threshold& support,
                       std::uint32_t max_size, client::Activity& activity,
                       client::JobRecord& record) {
    try {
        return mine(baskets, support, max_size + 1, activity, record);
    } catch (const Error& error) {
        Error::Text text = error.text();
        if (text.hint.find("max_size") == std::string::npos) throw;
        text.hint += " For closed or maximal itemsets, max_size must be one less than that.";
        throw Error(error.sqlstate(), std::move(text));
    }
}

// Has write(itemset, rows) add the rows of each itemset, when they are needed.
template <typename Write>
Datum return_rows(const pg::Call& call, const char* job,
                  const std::shared_ptr<const Frequent>& frequent, Write write) {
    constexpr std::size_t kPart = 256;  // itemsets, whose rows stay in the processor's cache
    pg::Rows(call).add_parts(
        ceil_div(itemsets_in(frequent->lattice), kPart),
        [job, frequent, write = std::move(write)](std::size_t part, pg::Rows& rows) mutable {
            pg::check_interrupts();
            client::Activity activity(job, "writing");
            activity.begin("writing", itemsets_in(frequent->lattice));
            activity.reach(part * kPart);
            for_each_itemset(
                frequent->lattice, [&](const Path& itemset) { write(itemset, rows); }, part * kPart,
                kPart);
        });
    return pg::Rows::done();
}

// A sort, or PostgreSQL's own function scan, would store them all before any LIMIT.
void check_rule_count(const Lattice& lattice, const RuleFinder& finder, std::uint32_t most,
                      client::Activity& activity) {
    if (most == INT32_MAX || finder.most_rules() <= most) return;
    std::uint32_t count = 0;
    activity.begin("counting rules", itemsets_in(lattice));
    for_each_itemset(lattice, [&](const Path& itemset) {
        pg::check_interrupts();
        activity.step();
        finder.split(itemset, [&](const Rule& /*rule*/) {
            if (++count <= most) return;
            throw Error(
                sqlstate::configuration_limit_exceeded,
                {concat("there are more than ", counted(most, "rule")),
                 concat("They follow from ", counted(itemsets_in(lattice), "frequent itemset"),
                        ", and a sort would store them all before any LIMIT."),
                 "Set max_consequent to 1, name a consequent, lower max_size, or raise "
                 "min_support, min_confidence, min_lift or max_rules."});
        });
    });
}

}  // namespace

// (source, min_support, items_column, basket_column, max_size, kind, columns)
QUARRY_FUNCTION(frequent_itemsets) {
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const Threshold support = next_share(call, "min_support", Zero::refused);
    BasketArguments arguments{call.next_name(), call.next_name()};
    const std::uint32_t max_size = call.next_limit("max_size", {1});
    Kind kind = Kind::all;
    if (has_more_than(call, 5)) {
        kind = static_cast<Kind>(
            source::next_choice(call, "kind", std::array{"all", "closed", "maximal"}).value_or(0));
        arguments.columns = source::next_strings(call, "columns");
    }

    const BasketSource baskets(source, arguments);
    client::Activity activity("frequent_itemsets", "reading");
    client::JobRecord record;
    const client::JobTimer timer(record);
    const auto frequent = std::make_shared<Frequent>(
        kind == Kind::all ? mine(baskets, support, max_size, activity, record)
                          : mine_one_more(baskets, support, max_size, activity, record));
    SerialExecutor executor(pg::check_interrupts);
    std::vector<std::vector<bool>> unwanted = ruled_out(frequent->lattice, kind, executor);
    if (frequent->lattice.size() > max_size) frequent->lattice.pop_back();

    auto write = [&found = *frequent, unwanted = std::move(unwanted),
                  items = std::vector<std::uint32_t>(frequent->names.array_words())](
                     const Path& itemset, pg::Rows& rows) mutable {
        const std::size_t last = itemset.items().size() - 1;
        if (unwanted[last][itemset.node(last)]) return;
        rows.add({found.names.array_of(itemset, UINT32_MAX, items),
                  pg::bigint_datum(itemset.count()),
                  Float8GetDatum(static_cast<double>(itemset.count()) / found.baskets)});
    };
    return return_rows(call, "frequent_itemsets", frequent, std::move(write));
}

// (source, min_support, min_confidence, items_column, basket_column, max_size, max_consequent,
//  min_lift, consequent, columns, max_rules)
QUARRY_FUNCTION(association_rules) {
    const Oid source = DatumGetObjectId(call.next_required("source"));
    const Threshold support = next_share(call, "min_support", Zero::refused);
    const Threshold confidence = next_share(call, "min_confidence", Zero::allowed);
    BasketArguments arguments{call.next_name(), call.next_name()};
    const std::uint32_t max_size = call.next_limit("max_size", {1});
    RuleFinder::Limits limits{confidence, call.next_limit("max_consequent", {1})};
    Texts wanted;
    std::uint32_t max_rules = INT32_MAX;
    if (has_more_than(call, 7)) {
        limits.lift = next_lift(call);
        wanted = next_consequent(call);
        arguments.columns = source::next_strings(call, "columns");
        max_rules = call.next_limit("max_rules", {0});
    }

    const BasketSource baskets(source, arguments);
    client::Activity activity("association_rules", "reading");
    client::JobRecord record;
    const client::JobTimer timer(record);
    const auto frequent =
        std::make_shared<const Frequent>(mine(baskets, support, max_size, activity, record));
    if (wanted) limits.consequents = allowed_consequents(*frequent, *wanted, arguments.columns);
    RuleFinder finder(frequent->lattice, frequent->baskets, std::move(limits));
    check_rule_count(frequent->lattice, finder, max_rules, activity);

    auto write = [&names = frequent->names, finder = std::move(finder),
                  antecedent = std::vector<std::uint32_t>(frequent->names.array_words()),
                  consequent = std::vector<std::uint32_t>(frequent->names.array_words())](
                     const Path& itemset, pg::Rows& rows) mutable {
        finder.split(itemset, [&](const Rule& rule) {
            pg::check_interrupts();
            rows.add({names.array_of(itemset, ~rule.consequent, antecedent),
                      names.array_of(itemset, rule.consequent, consequent),
                      pg::bigint_datum(rule.with_both), Float8GetDatum(rule.support()),
                      Float8GetDatum(rule.confidence()), Float8GetDatum(rule.lift()),
                      Float8GetDatum(rule.leverage()), Float8GetDatum(rule.conviction())});
        });
    };
    return return_rows(call, "association_rules", frequent, std::move(write));
}

}  // namespace quarry::itemsets
