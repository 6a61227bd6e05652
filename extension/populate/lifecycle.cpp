#include "extension/populate/lifecycle.h"

#include <sstream>

#include "extension/populate/default_generator.h"

namespace quarry::populate {
namespace {

using generate::Type;

enum class Stage : std::uint8_t { created, started, other, finished, changed, unrelated };

constexpr std::string_view kEnds =
    " deleted archived discarded removed destroyed trashed purged disabled deactivated suspended "
    "banned blocked"
    " locked revoked canceled cancelled terminated voided hidden redacted discontinued obsolete "
    "inactive ";

// The words of its name, each between spaces.
std::vector<std::string> words_of(const std::string& name) {
    std::vector<std::string> words;
    std::istringstream parts(snake_case(name));
    for (std::string word; std::getline(parts, word, '_');) words.push_back(concat(' ', word, ' '));
    return words;
}

bool has_word(const std::string& name, std::string_view list) {
    return std::ranges::any_of(words_of(name), [&](const std::string& word) {
        return list.find(word) != std::string_view::npos;
    });
}

// Names that run their words together, such as startdate, count too.
Stage stage_of(std::string name) {
    for (const std::string_view ending : {"date", "time"}) {
        if (name.ends_with(ending) && !name.ends_with("update"))
            name.insert(name.size() - ending.size(), "_");
    }
    if (has_word(name, " birth birthday dob born ")) return Stage::unrelated;
    if (marks_an_end(name) || has_word(name, " updated update modified changed edited last "))
        return Stage::changed;
    if (has_word(name, " created create creation inserted joined registered "))
        return Stage::created;
    if (has_word(name,
                 " finished finish ended end ends completed closed resolved stopped stop until to "
                 "expires expired expiry expiration returned return delivered sellend "))
        return Stage::finished;
    return has_word(name,
                    " started start starts begin began opened open from since placed ordered order "
                    "issued requested sent hired hire sellstart ")
               ? Stage::started
               : Stage::other;
}

// The time that a parent's row has first, if the caller may read it.
std::optional<pg::Column> first_time(const Job& job, const ForeignKey& key) {
    const pg::OpenRelation parent(key.parent);
    const Job* unwritten = job.job_of ? job.job_of(key.parent) : nullptr;
    std::optional<pg::Column> first;
    for (pg::Column column : pg::columns_of(parent.get())) {
        column.type = pg::call(getBaseType, column.type);
        if (!is_moment(generate::type_of(column.type)) ||
            stage_of(column.name) >= (first ? stage_of(first->name) : Stage::finished) ||
            !pg::may_select(parent.get(), std::array{column.number}))
            continue;
        if (unwritten == nullptr ||
            unwritten->target.columns[unwritten->target.position(column.name)].supplied())
            first = column;
    }
    return first;
}

// Nothing but a rule that rejects rows, or that holds by reading it, depends on its values.
bool is_free_time(const Target& target, const Rules& rules, const Columns& chosen,
                  std::size_t column) {
    const auto is_free = [&](std::size_t other) {
        return contains(chosen, other) && !target.columns[other].key &&
               DefaultGenerator{target.columns[other].type, rules.preferred[other]}.is_free();
    };
    return is_free(column) && use_of(target.columns[column]) == Use::free &&
           std::ranges::all_of(rules.all, [&](const Rule& rule) {
               return !contains(rule.columns, column) ||
                      (rule.form != Rule::Form::other &&
                       std::ranges::all_of(rule.columns, is_free));
           });
}

}  // namespace

bool marks_an_end(const std::string& column) { return has_word(column, kEnds); }
bool marks_life(const std::string& column) {
    return has_word(column, " active enabled visible live published valid activebool ");
}

// Each follows a time of the nearest earlier stage, by choice the one whose name is most like its
// own. A change follows the first.
std::optional<std::size_t> order_times(Target& target, const Rules& rules, const Columns& chosen) {
    Columns times;
    const auto stage = [&](std::size_t column) { return stage_of(target.columns[column].name); };
    std::ranges::copy_if(target.all_columns(), std::back_inserter(times), [&](std::size_t i) {
        const TargetColumn& column = target.columns[i];
        return is_moment(generate::type_of(column.type.base)) && column.supplied() &&
               stage(i) != Stage::unrelated && use_of(column) != Use::reference &&
               use_of(column) != Use::constant && (contains(chosen, i) || column.not_null) &&
               names_in(column.expression()).empty();
    });
    std::ranges::stable_sort(times, {}, stage);
    for (const std::size_t later : times) {
        if (stage(later) == stage(times[0]) || !is_free_time(target, rules, chosen, later))
            continue;
        TargetColumn& column = target.columns[later];
        const auto fitness = [&](std::size_t earlier) {
            const auto words = words_of(column.name);
            const auto shared = std::ranges::count_if(words, [&](const std::string& word) {
                return has_word(target.columns[earlier].name, word);
            });
            return std::tuple(stage(earlier) < stage(later), stage(earlier) == Stage::started,
                              stage(earlier), shared);
        };
        const TargetColumn& before =
            target.columns[stage(later) == Stage::changed ? times[0]
                                                          : std::ranges::max(times, {}, fitness)];
        column.text =
            concat(pg::identifier(before.name), generate::type_of(column.type.base) == Type::date
                                                    ? " + uniform_int(1, 30)"
                                                    : " + uniform(0.001, 30)");
    }
    return !times.empty() && is_free_time(target, rules, chosen, times[0]) ? std::optional(times[0])
                                                                           : std::nullopt;
}

// It lies in the time that is left until 2026, mostly early, so that its own children have room.
void follow_parents(Target& target, const Job& job, std::size_t column) {
    TargetColumn& own = target.columns[column];
    std::string times;
    bool zoned = generate::type_of(own.type.base) == Type::timestamptz;
    for (const ForeignKey& key : target.foreign_keys) {
        const auto names_it = [&](std::size_t part) {
            return &target.foreign_key_of(target.columns[part].name) == &key;
        };
        const auto through = std::ranges::find_if(key.columns, names_it);
        if (key.closing || key.ahead || through == key.columns.end() ||
            !are_references(target, key.columns))
            continue;
        const std::optional<pg::Column> first = first_time(job, key);
        if (!first) continue;
        times += concat(pg::identifier(target.columns[*through].name), '.',
                        pg::identifier(first->name), ", ");
        zoned |= generate::type_of(first->type) == Type::timestamptz;
    }
    if (times.empty() || pg::find_column(target.relation(), "_since") ||
        target.find_helper("_since") != nullptr)
        return;
    const auto year = [&](int number) {
        return concat(zoned ? "timestamptz '" : "timestamp '", number,
                      zoned ? "-01-01 00:00+00'" : "-01-01'");
    };
    target.helpers.push_back({"_since", concat("clamp(greatest(", times, year(2020), "), ",
                                               year(2020), ", ", year(9999), ")")});
    own.text = concat(
        "_since + clamp(", year(2026),
        " - _since, interval '1 day', interval '2200 days') * uniform(0, 1) * uniform(0, 1) + ",
        generate::type_of(own.type.base) == Type::date ? "1" : "0.001");
}

}  // namespace quarry::populate
