#include "extension/populate/check_search.h"

#include <bit>
#include <numeric>
#include <set>

#include "extension/pg/nodes.h"
#include "extension/pg/query.h"
#include "extension/pg/subtransaction.h"
#include "extension/populate/candidates.h"
#include "extension/populate/default_generator.h"
#include "extension/populate/keys.h"

extern "C" {
#include <executor/executor.h>
#include <optimizer/optimizer.h>
#include <utils/datum.h>
}

namespace quarry::populate {
namespace {

using SampleRows = std::uint32_t;  // a bit for each
constexpr int kSampleRows = 32;
// A combination that passes in fewer rows than all serves only where none does better.
constexpr std::array kPassMarks{kSampleRows, kSampleRows / 4, 1};
constexpr int kMaxSearchSteps = 20'000;
constexpr std::size_t kMaxCases = 64;
constexpr double kNamedNullWeight = 0.1;
// So much of the rows is spread evenly over the cases, so that each has some.
constexpr double kEvenShare = 0.3;

using Sample = std::vector<NullableDatum>;  // empty if the generator fails

class Sampler {
public:
    // References stand for any value of their type.
    explicit Sampler(const Target& target)
        : target_(target),
          request_{.columns = {},
                   .range = {kSampleRows, 1},
                   .seed = 0,
                   .job = nullptr,
                   .row_count = [&target](const auto& table) { return target.row_count(table); }} {
        for (const TargetColumn* column : target.supplied())
            request_.helpers.push_back(
                {column->name, column->type, stand_in(*column, column->shown())});
        for (const auto& [name, text] : target.helpers)
            request_.helpers.push_back({name, std::nullopt, text});
        std::erase_if(request_.helpers, reads_others);
        request_.pick = [](std::size_t column, const generate::Pick& pick,
                           generate::Builder& builder) {
            return builder.draw(generate::Distribution::uniform_int,
                                std::array{builder.whole(0), builder.whole(std::max<std::int64_t>(
                                                                 pick.values - 1, 0))},
                                column);
        };
    }

    Sample of(std::size_t position, const std::string& text) const {
        const TargetColumn& column = target_.columns[position];
        Sample values;
        MemoryContext lasting = CurrentMemoryContext;
        const FormData_pg_attribute& form = target_.attribute(column);
        const auto keep = [&](NullableDatum x) {
            const pg::InContext outer(lasting);
            x.value = x.isnull ? 0 : pg::call(datumCopy, x.value, form.attbyval, int{form.attlen});
            values.push_back(x);
        };
        const ErrorData* error = pg::attempt([&] {
            const pg::Scratch scratch;
            const pg::Scratch::Use use(scratch);
            if (!column.supplied()) {
                keep(column.evaluate_default());
                return values.resize(kSampleRows, values[0]);
            }
            generate::TableRequest request = request_;
            std::erase_if(request.helpers,
                          [&](const auto& other) { return other.name == column.name; });
            request.columns.push_back(
                {column.name, column.type, text == "NULL" ? text : stand_in(column, text)});
            for (generate::Table table(request); values.size() < kSampleRows;) {
                for (std::size_t row = 0, rows = table.next(); row < rows; ++row)
                    keep(table.columns()[0].at(row));
            }
        });
        return error == nullptr ? values : Sample();
    }

private:
    static std::string stand_in(const TargetColumn& column, const std::string& text) {
        if (column.draws) return "serial()";
        if (use_of(column) != Use::reference) return text;
        try {
            return DefaultGenerator{column.type, Limits::of(column.type)}.any();
        } catch (const Error&) {
            return "NULL";
        }
    }

    static bool reads_others(const generate::ColumnRequest& column) {
        return !std::ranges::all_of(names_in(generate::parse(column.text.value_or("NULL"))),
                                    &generate::Name::is_plain);
    }

    const Target& target_;
    generate::TableRequest request_;
};

// The columns of some rules that share none with the others.
class CheckSearch {
public:
    CheckSearch(Target& target, const Rules& rules, std::vector<const Rule*> own,
                const std::map<std::size_t, double>& null_shares)
        : target_(target), rules_(std::move(own)) {
        std::map<std::size_t, std::vector<Candidate>> candidates;
        for (const Rule* rule : rules_) {
            for (const std::size_t column : rule->columns) {
                options_.try_emplace(column);
                if (null_shares.contains(column) && target.columns[column].supplied() &&
                    !target.columns[column].draws)
                    candidates[column] = {{target.columns[column].shown(), 1}};
            }
        }
        for (const Rule* rule : rules_) {
            if (rule->form == Rule::Form::other)
                collect_candidates(target, rules, *rule, candidates);
        }
        const Sampler sampler(target);
        for (auto& [column, options] : options_) {
            const bool ours = candidates.contains(column);
            std::vector<Candidate> all =
                ours ? candidates[column]
                     : std::vector<Candidate>{{target.columns[column].shown(), 1}};
            if (ours && may_be_null(target, column) && all[0].text != "NULL") {
                const double share = null_shares.at(column);
                all.push_back({"NULL", std::max(share / (1 - share),
                                                is_tested(column) ? kNamedNullWeight : 0)});
            }
            std::ranges::stable_sort(all, std::greater(), &Candidate::weight);
            for (Candidate& candidate : all) {
                Sample sample = use_of(target.columns[column]) == Use::unknown
                                    ? Sample()
                                    : sampler.of(column, candidate.text);
                if (!sample.empty()) options.push_back({std::move(candidate), std::move(sample)});
            }
        }
        std::erase_if(rules_, [&](const Rule* rule) {
            return std::ranges::any_of(
                rule->columns, [&](std::size_t column) { return options_[column].empty(); });
        });
        std::erase_if(options_, [](const auto& entry) { return entry.second.empty(); });
        pg::guard([&] {
            row_ = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(
                CreateTupleDescCopy(target.relation()->rd_att), &TTSOpsVirtual));
        });
    }

    // Finds a case for each candidate that can be in one.
    void cover() {
        for (const int mark : kPassMarks) {
            if (cases_.empty()) search({}, mark);
        }
        if (cases_.empty()) return;
        for (const auto& [column, options] : options_) {
            for (std::size_t i = 0;
                 i < options.size() && options[i].candidate.weight > 0 && cases_.size() < kMaxCases;
                 ++i) {
                const auto has_it = [&, column = column](const Case& found) {
                    return found.at(column) == i;
                };
                if (std::ranges::any_of(cases_, has_it) || search({{column, i}}, kPassMarks[0]))
                    continue;
                if (options[i].candidate.text == target_.columns[column].shown())
                    search({{column, i}}, kPassMarks[1]);
            }
        }
    }

    void write_generators() const {
        if (cases_.empty()) return;
        std::string helper = "_case";
        const auto is_taken = [&] {
            return pg::find_column(target_.relation(), helper) ||
                   target_.find_helper(helper) != nullptr;
        };
        for (int number = 2; is_taken(); ++number) helper = concat("_case", number);
        if (cases_.size() > 1) target_.helpers.push_back({helper, choice_of_case()});
        for (const auto& [column, options] : options_) {
            std::vector<std::string> texts;
            texts.reserve(cases_.size());
            for (const Case& found : cases_)
                texts.push_back(options[found.at(column)].candidate.text);
            TargetColumn& own = target_.columns[column];
            if (own.supplied() && !own.draws) own.text = by_case(texts, helper);
        }
    }

private:
    struct Option {
        Candidate candidate;
        Sample sample;
    };
    using Case = std::map<std::size_t, std::size_t>;  // an option for each column

    bool is_tested(std::size_t column) const {
        return std::ranges::any_of(rules_, [&](const Rule* rule) {
            return rule->columns.size() > 1 && contains(rule->columns, column);
        });
    }

    // A CHECK that raises an error fails.
    SampleRows passing(const Rule& rule, const Case& chosen) {
        if (rule.expression == nullptr) return UINT32_MAX;
        std::vector<std::size_t> picks;
        for (const std::size_t column : rule.columns) picks.push_back(chosen.at(column));
        const auto [entry, is_new] = verdicts_.try_emplace({&rule, picks}, 0);
        if (!is_new) return entry->second;
        SampleRows passed = 0;
        const pg::Scratch::Use use(scratch_);
        const auto judge = [&] {
            EState* state = CreateExecutorState();
            ExprState* check = ExecPrepareCheck(lappend(NIL, rule.expression), state);
            GetPerTupleExprContext(state)->ecxt_scantuple = row_;
            for (int row = 0; row < kSampleRows; ++row) {
                for (const std::size_t column : rule.columns) {
                    const NullableDatum value = options_.at(column)[chosen.at(column)].sample[row];
                    row_->tts_values[target_.columns[column].number - 1] = value.value;
                    row_->tts_isnull[target_.columns[column].number - 1] = value.isnull;
                }
                passed |= SampleRows{ExecCheck(check, GetPerTupleExprContext(state))} << row;
            }
            FreeExecutorState(state);
        };
        return entry->second = pg::attempt([&] { pg::guard(judge); }) == nullptr ? passed : 0;
    }

    // The rows that are left, once the rules that the column completes have judged.
    SampleRows narrowed(SampleRows rows, std::size_t column, const Case& chosen) {
        for (const Rule* rule : rules_) {
            if (rows != 0 && contains(rule->columns, column) &&
                std::ranges::all_of(rule->columns,
                                    [&](std::size_t other) { return chosen.contains(other); }))
                rows &= passing(*rule, chosen);
        }
        return rows;
    }

    // The cases of a key's column share one generator, or their values could meet.
    bool goes_with_cases(std::size_t column, std::size_t option) const {
        const auto is_value = [&](std::size_t i) {
            return options_.at(column)[i].candidate.text != "NULL";
        };
        return !target_.columns[column].key || use_of(target_.columns[column]) < Use::distinct ||
               !is_value(option) || std::ranges::none_of(cases_, [&](const Case& found) {
                   return found.at(column) != option && is_value(found.at(column));
               });
    }

    // Of the rule that lacks the fewest, so that a dead end shows soon.
    std::optional<std::size_t> next_column(const Case& chosen) const {
        std::optional<std::pair<std::ptrdiff_t, std::size_t>> best;
        const auto is_open = [&](std::size_t column) { return !chosen.contains(column); };
        for (const Rule* rule : rules_) {
            const std::ptrdiff_t open = std::ranges::count_if(rule->columns, is_open);
            if (open > 0 && (!best || open < best->first))
                best = {open, *std::ranges::find_if(rule->columns, is_open)};
        }
        for (const auto& [column, options] : options_) {
            if (!best && is_open(column)) best = {0, column};
        }
        return best ? std::optional(best->second) : std::nullopt;
    }

    bool complete(Case& chosen, SampleRows rows, int mark, bool resorts) {
        pg::check_interrupts();
        pg::call(check_stack_depth);
        if (std::popcount(rows) < mark) return false;
        const std::optional<std::size_t> column = next_column(chosen);
        if (!column) return true;
        const std::vector<Option>& options = options_.at(*column);
        for (std::size_t i = 0;
             i < options.size() && (resorts || options[i].candidate.weight > 0) &&
             steps_++ < kMaxSearchSteps;
             ++i) {
            chosen[*column] = i;
            if (goes_with_cases(*column, i) &&
                complete(chosen, narrowed(rows, *column, chosen), mark, resorts))
                return true;
        }
        chosen.erase(*column);
        return false;
    }

    // A last resort is tried only where no other candidate will do.
    bool search(const Case& given, int mark) {
        for (const bool resorts : {false, true}) {
            Case chosen = given;
            SampleRows rows = UINT32_MAX;
            for (const auto& [column, option] : given)
                rows = goes_with_cases(column, option) ? narrowed(rows, column, chosen) : 0;
            steps_ = 0;
            if (!complete(chosen, rows, mark, resorts)) continue;
            cases_.push_back(std::move(chosen));
            return true;
        }
        return false;
    }

    std::string choice_of_case() const {
        std::vector<double> weights;
        for (const Case& found : cases_) {
            weights.push_back(1);
            for (const auto& [column, option] : found)
                weights.back() *= std::max(options_.at(column)[option].candidate.weight, 0.01);
        }
        const double total = std::reduce(weights.begin(), weights.end());
        const auto per_mille = [&](double weight) {
            return concat(std::lround(1000 * ((1 - kEvenShare) * weight / total +
                                              kEvenShare / static_cast<double>(weights.size()))));
        };
        int number = 0;
        return concat("choice(ARRAY[",
                      pg::joined(weights, [&](double /*weight*/) { return concat(++number); }),
                      "], ARRAY[", pg::joined(weights, per_mille), "])");
    }

    // A reference may stand only inside nullable(), and key() only once.
    static std::string by_case(const std::vector<std::string>& texts, const std::string& helper) {
        const auto pick = [&](const std::string& options) {
            return concat("choice(ARRAY[", options, "], index => ", helper, ")");
        };
        std::set<std::string> values(texts.begin(), texts.end());
        if (values.size() == 1) return texts[0];
        values.erase("NULL");
        if (values.size() > 1) return pick(pg::joined(texts));
        return concat(
            "nullable(", *values.begin(), ", ",
            pick(pg::joined(texts,
                            [](const std::string& text) { return text == "NULL" ? "1" : "0"; })),
            ")");
    }

    Target& target_;
    std::vector<const Rule*> rules_;
    std::map<std::size_t, std::vector<Option>> options_;
    std::map<std::pair<const Rule*, std::vector<std::size_t>>, SampleRows> verdicts_;
    std::vector<Case> cases_;
    int steps_ = 0;
    TupleTableSlot* row_ = nullptr;
    pg::Scratch scratch_;
};

bool is_unread(const Rule& rule) {
    return rule.form == Rule::Form::other && !rule.columns.empty() &&
           (rule.of_domain != nullptr ||
            (rule.expression != nullptr &&
             !pg::call(contain_volatile_functions, pg::as<Node>(rule.expression))));
}

}  // namespace

bool may_be_null(const Target& target, std::size_t column) {
    Columns strict;
    std::ranges::copy_if(target.all_columns(), std::back_inserter(strict),
                         [&](std::size_t other) { return target.columns[other].not_null; });
    const auto is_per = [&](const ForeignKey& key) {
        return target.is_per(key) && contains(key.columns, column);
    };
    return !contains(strict, column) && !target.columns[column].awaited &&
           std::ranges::none_of(target.foreign_keys, is_per) &&
           !std::ranges::binary_search(target.read_by(strict),
                                       generate::Name{target.columns[column].name});
}

Columns satisfy_checks(Target& target, const Rules& rules,
                       const std::map<std::size_t, double>& null_shares) {
    Columns settled;
    const auto is_ours = [&](std::size_t column) { return null_shares.contains(column); };
    for (const Rule& first : rules.all) {
        if (!is_unread(first) || overlap(first.columns, settled) ||
            std::ranges::none_of(first.columns, is_ours))
            continue;
        Columns columns = first.columns;
        std::vector<const Rule*> own;
        // Rows that break a comparison which generators cannot keep are rejected.
        for (std::size_t before = SIZE_MAX; std::exchange(before, own.size()) != own.size();) {
            for (const Rule& rule : rules.all) {
                const bool counts =
                    rule.form == Rule::Form::other
                        ? is_unread(rule)
                        : rule.form == Rule::Form::steered || rule.columns.size() == 1;
                if (!counts || !overlap(rule.columns, columns) ||
                    std::ranges::count(own, &rule) > 0)
                    continue;
                own.push_back(&rule);
                std::ranges::copy(rule.columns, std::back_inserter(columns));
            }
        }
        const pg::Scratch memory;
        const pg::Scratch::Use use(memory);
        CheckSearch search(target, rules, own, null_shares);
        search.cover();
        search.write_generators();
        std::ranges::copy(columns, std::back_inserter(settled));
    }
    return settled;
}

}  // namespace quarry::populate
