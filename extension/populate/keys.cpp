#include "extension/populate/keys.h"

#include <numeric>

#include "extension/populate/related_rows.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <optimizer/optimizer.h>
}

namespace quarry::populate {
namespace {

using generate::Expression;
using generate::kMaxCombinations;

bool calls(const Expression& expression, std::string_view generator) {
    return any_part(expression, [&](const Expression& part) { return is_call(part, generator); });
}

bool is_distinct(const Expression& value) {
    const auto all_differ = [](const Expression& argument) {
        return argument.label == "n_distinct" && argument.text == "-1";
    };
    if (value.form == Expression::Form::operation && value.text == "||")
        return is_call(value.operands[1], "serial");
    return std::ranges::any_of(
               std::array{"serial", "shuffle", "timeline", "uuid", "uuid7", "email"},
               [&](const char* generator) { return is_call(value, generator); }) ||
           (is_call(value, "profile") && std::ranges::any_of(value.operands, all_differ));
}

// A source or a key() column, as a digit. Chains of them are paths in a forest.
struct Factor {
    Columns columns;
    std::uint64_t size;
    double skew;
    std::function<void(const generate::Digit&)> give;
    std::size_t keys = 0;  // that it lies within
    bool chained = false;
    Factor* before = nullptr;

    const Factor* root() const { return before == nullptr ? this : before->root(); }
    std::uint64_t period() const { return before == nullptr ? 1 : before->combinations(); }
    std::uint64_t combinations() const {
        return static_cast<std::uint64_t>(
            std::min<__uint128_t>(__uint128_t{period()} * size, kMaxCombinations));
    }
    bool chain_within(const Columns& key) const {
        return chained && contains(key, columns) &&
               (before == nullptr || before->chain_within(key));
    }
};

// The end of the chain inside a key that has the most combinations.
Factor* best_chain(std::vector<Factor>& factors, const Columns& key) {
    Factor* best = nullptr;
    for (Factor& factor : factors) {
        if (factor.chain_within(key) &&
            (best == nullptr || factor.combinations() > best->combinations()))
            best = &factor;
    }
    return best;
}

// A key goes on from the best chain that earlier keys left inside it. Factors that many keys share
// come first, so that there is one. If keys overlap in a ring there may be none, and the largest
// factor is then cut loose to be distinct by itself.
void chain(std::vector<Factor>& factors, const Columns& key) {
    std::vector<Factor*> inside;
    for (Factor& factor : factors) {
        if (contains(key, factor.columns)) inside.push_back(&factor);
    }
    std::ranges::stable_sort(inside, std::greater(), [](const Factor* factor) {
        return std::pair(factor->keys, factor->skew);
    });
    Factor* last = best_chain(factors, key);
    for (Factor* factor : inside) {
        if (!std::exchange(factor->chained, true)) factor->before = std::exchange(last, factor);
    }
    if (last == nullptr && !inside.empty())
        std::ranges::max(inside, {}, &Factor::size)->before = nullptr;
}

}  // namespace

Use use_of(const TargetColumn& column) {
    if (!column.supplied()) {
        const bool varies =
            pg::call(contain_volatile_functions, reinterpret_cast<Node*>(column.default_value));
        return column.computed || varies ? Use::unknown : Use::constant;
    }
    const Expression whole = column.expression();
    const Expression& value = generate::without_nulls(whole);
    if (is_call(value, "reference")) return Use::reference;
    if (calls(whole, "key")) return Use::key;
    if (is_distinct(value)) return Use::distinct;
    const auto varies = [](const Expression& part) {
        return part.form == Expression::Form::call || part.form == Expression::Form::column;
    };
    return any_part(whole, varies) ? Use::free : Use::constant;
}

bool are_references(const Target& target, const Columns& columns) {
    return std::ranges::all_of(columns, [&](std::size_t column) {
        return use_of(target.columns[column]) == Use::reference;
    });
}

generate::TableRequest request_for(const Target& target, generate::RowRange range,
                                   std::uint64_t seed) {
    generate::TableRequest request{.columns = {}, .range = range, .seed = seed, .job = "populate"};
    request.row_count = [&target](const std::string& table) { return target.row_count(table); };
    for (const TargetColumn& column : target.columns) {
        if (!column.supplied()) {
            request.defaulted.push_back(column.name);
            continue;
        }
        const bool reference = use_of(column) == Use::reference;
        request.columns.push_back({column.alias.value_or(column.name),
                                   reference ? generate::ColumnType(INT8OID, -1) : column.type,
                                   column.text, column.key, reference});
        if (reference) request.supplies.push_back({{{{column.name}, column.type}}, {column.name}});
    }
    for (const auto& [name, text] : target.helpers)
        request.helpers.push_back({name, std::nullopt, text});
    for (const generate::Name& name : target.read_by_any()) {
        if (!name.is_plain()) request.supplies.push_back({{{name, type_of(target, name)}}});
    }
    return request;
}

Source Source::whole(const ForeignKey& key) {
    Source source{&key, std::vector<std::size_t>(key.columns.size()), key.columns.size()};
    std::iota(source.places.begin(), source.places.end(), 0);
    return source;
}

Columns Source::columns(std::size_t from) const {
    Columns found;
    for (const std::size_t place : std::span(places).subspan(from))
        found.push_back(key->columns[place]);
    return found;
}

Keys::Keys(const Target& target, const Rules& rules, generate::RowRange range,
           const ParentRows& parent_rows)
    : target_(target), range_(range), picks_(target.columns.size()) {
    for (const TargetColumn& column : target.columns) uses.push_back(use_of(column));
    generate::TableRequest request = request_for(target, range, 0);
    request.pick = [&](std::size_t i, const generate::Pick& pick, generate::Builder& builder) {
        const std::size_t column = target.position(request.columns[i].name);
        if (pick.values == 0 && !target.in_foreign_key(column)) {
            throw generate::invalid("reference needs a foreign key",
                                    "Add one, or name the table: reference(parent => 'users').");
        }
        picks_[column] = pick;
        return builder.add({generate::Op::row});
    };
    generate::check(request);

    for (const UniqueKey& key : target.unique_keys) {
        const auto keeps_it = [&](std::size_t column) {
            return uses[column] == Use::distinct || uses[column] == Use::unknown;
        };
        if (std::ranges::none_of(key.columns, keeps_it)) open_keys_.push_back(&key);
    }
    add_sources(parent_rows);
    find_one_to_one();

    for (const Source& source : sources) {
        if (source.key->closing) std::ranges::copy(source.filled(), std::back_inserter(closing));
    }
    if (std::ranges::any_of(closing,
                            [&](std::size_t column) { return target.columns[column].awaited; }))
        throw std::logic_error("precomputed keys would need a reference that closes a cycle");
    for (const Rule& rule : rules.all) {
        bool drawn = false;
        bool known = rule.form != Rule::Form::other;
        for (const std::size_t column : rule.columns) {
            drawn |=
                uses[column] >= Use::key || calls(target.columns[column].expression(), "profile");
            known &= uses[column] != Use::unknown && !contains(closing, column);
        }
        if (!known || (!drawn && rule.form != Rule::Form::known)) continue;
        // Which rows are kept must be known before their children are.
        const auto aggregates = [](const generate::Name& name) {
            return !name.function.empty() && !name.column.empty();
        };
        if (target.children.empty() ||
            std::ranges::none_of(target.read_by(rule.columns), aggregates))
            rejecting.push_back(&rule);
    }
}

Columns Keys::unfilled(const ForeignKey& key) const {
    Columns found;
    for (const std::size_t column : key.columns) {
        if (uses[column] == Use::reference && !contains(filled_, column)) found.push_back(column);
    }
    return found;
}

void Keys::add_source(const ForeignKey& key, const Columns& within) {
    const Columns open = unfilled(key);
    Source source{&key, {}, 0};
    for (const bool given : {true, false}) {
        for (std::size_t place = 0; place < key.columns.size(); ++place) {
            const std::size_t column = key.columns[place];
            if (!contains(within, column) || uses[column] == Use::unknown ||
                contains(open, column) == given)
                continue;
            source.places.push_back(place);
            if (given) ++source.given;
            if (!given) filled_.push_back(column);
            const generate::Pick& pick = picks_[column];
            if (!given &&
                (pick.skew > source.pick.skew || pick.n_distinct != 0 || !pick.shares.empty()))
                source.pick = pick;
        }
    }
    source.per = target_.is_per(key);
    sources.push_back(std::move(source));
}

// Foreign keys inside a unique key come first, so that its digits decide their columns. A part of
// one that lies inside is chosen by itself. Then keys that must match precede those that may be
// NULL, and wide keys precede narrow ones, which they tend to imply.
void Keys::add_sources(const ParentRows& parent_rows) {
    std::vector<const ForeignKey*> waiting;
    std::map<const ForeignKey*, std::int64_t> rows;
    for (const ForeignKey& key : target_.foreign_keys) {
        if (!unfilled(key).empty()) waiting.push_back(&key);
    }
    for (const ForeignKey* key : waiting) {
        const auto overlaps = [&](const ForeignKey* other) {
            return other != key && overlap(other->columns, key->columns);
        };
        rows[key] = std::ranges::any_of(waiting, overlaps) ? parent_rows(*key) : 1;
    }
    std::ranges::stable_sort(waiting, {}, [&](const ForeignKey* key) {
        const auto lets_go = [&](std::size_t column) { return !target_.columns[column].not_null; };
        return std::tuple(key->closing, rows[key] == 0, std::ranges::any_of(key->columns, lets_go),
                          -std::ssize(key->columns), rows[key]);
    });
    if (target_.per) {
        const ForeignKey& key = target_.foreign_key_of(target_.per->column);
        const auto is_plain = [&](std::size_t column) {
            return is_call(target_.columns[column].expression(), "reference");
        };
        if (key.closing || !std::ranges::all_of(key.columns, is_plain)) {
            throw generate::invalid(
                concat("per needs ", pg::quoted(key.name),
                       " to be a plain reference() to another table, outside any cycle"));
        }
        add_source(key, key.columns);
        std::erase(waiting, &key);
    }
    for (const UniqueKey* unique : open_keys_) {
        for (const ForeignKey* key : std::vector(waiting)) {
            if (key->closing || !contains(unique->columns, key->columns)) continue;
            add_source(*key, key->columns);
            std::erase(waiting, key);
        }
        for (const ForeignKey* key : waiting) {
            const auto inside = [&](std::size_t column) {
                return contains(unique->columns, column);
            };
            if (!key->closing && std::ranges::any_of(unfilled(*key), inside))
                add_source(*key, unique->columns);
        }
    }
    // A closing key that fills nothing has nothing to choose.
    for (const ForeignKey* key : waiting) {
        if (!key->closing || !unfilled(*key).empty()) add_source(*key, key->columns);
    }
}

// A closing key has no digit, since nothing may depend on it. One that is often NULL would waste
// its.
void Keys::find_one_to_one() {
    for (Source& source : sources) {
        const Columns filled = source.filled();
        if (filled.empty()) continue;
        const bool masked = source.given == 0 && !source.partial() &&
                            std::ranges::any_of(filled, [&](std::size_t column) {
                                return is_call(target_.columns[column].expression(), "nullable");
                            });
        std::erase_if(open_keys_, [&](const UniqueKey* key) {
            const bool kept = contains(key->columns, filled) &&
                              (!key->partial || source.key->closing) &&
                              (source.key->closing || (masked && contains(filled, key->columns)));
            source.one_to_one |= kept;
            return kept;
        });
    }
}

std::optional<Keys::Room> Keys::assign(std::span<const std::uint64_t> sizes, std::uint64_t seed) {
    std::vector<Factor> factors;
    Columns assigned;  // with the columns that are the same in every row
    for (std::size_t i = 0; i < sources.size(); ++i) {
        Source& source = sources[i];
        if (source.key->closing || source.one_to_one || source.per || source.filled().empty() ||
            sizes[i] == 0)
            continue;
        factors.push_back({source.columns(), sizes[i], source.pick.skew,
                           [&source](const auto& digit) { source.digit = digit; }});
        std::ranges::copy(source.filled(), std::back_inserter(assigned));
    }
    for (std::size_t column = 0; column < uses.size(); ++column) {
        const TargetColumn& own = target_.columns[column];
        const bool null = own.supplied() && own.expression().form == Expression::Form::null;
        if (uses[column] == Use::key || (uses[column] == Use::constant && !null))
            assigned.push_back(column);
        if (uses[column] != Use::key) continue;
        factors.push_back({{column},
                           static_cast<std::uint64_t>(picks_[column].values),
                           0,
                           [this, column](const auto& digit) { digits[column] = digit; }});
    }
    for (Factor& factor : factors) {
        for (const UniqueKey* key : open_keys_)
            factor.keys += contains(key->columns, factor.columns);
    }
    for (const UniqueKey* key : open_keys_) {
        const auto skews = [&](const Factor& factor) {
            return factor.skew > 0 && contains(key->columns, factor.columns);
        };
        if (contains(assigned, key->columns) || target_.per || std::ranges::none_of(factors, skews))
            chain(factors, key->columns);
    }

    // A key with other columns too may hold beyond its digits, so it sets no limit. Nor does a
    // partial one.
    std::optional<Room> room;
    std::map<const Factor*, std::pair<bool, std::uint64_t>> counts;
    for (const UniqueKey* key : open_keys_) {
        const Factor* last = best_chain(factors, key->columns);
        if (last == nullptr) continue;
        const std::pair own(key->partial || !contains(assigned, key->columns),
                            last->combinations());
        auto& least = counts.try_emplace(last->root(), own).first->second;
        least = std::min(least, own);
        const auto rows = static_cast<std::int64_t>(own.second);
        if (!own.first && (!room || rows < room->rows)) room = {rows, key->name};
    }
    const auto seed_of = [&](const Factor& factor, const char* use) {
        return generate::derive_seed(
            generate::named_seed(seed, target_.columns[factor.columns.back()].name), use);
    };
    for (const Factor& factor : factors) {
        if (!factor.chained && uses[factor.columns.back()] != Use::key) continue;
        const Factor& root = *factor.root();
        const std::uint64_t count = counts.contains(&root) ? counts[&root].second : root.size;
        const auto rows =
            static_cast<std::uint64_t>(std::max<std::int64_t>(range_.first + (range_.rows - 1), 1));
        factor.give({root.skew > 0 && count > root.size
                         ? generate::DigitAssignment::skewed(count / root.size * root.size,
                                                             seed_of(root, "deal"),
                                                             {root.size, root.skew, rows})
                         : generate::DigitAssignment::even(count, seed_of(root, "deal")),
                     factor.period(), factor.size, seed_of(factor, "digit")});
    }
    return room;
}

bool Keys::passes_over() const {
    return !rejecting.empty() || has_partial_key() ||
           std::ranges::any_of(sources, [](const Source& source) {
               return !source.key->closing && (source.given > 0 || source.partial());
           });
}

bool Keys::keeps_every_row() const {
    return !passes_over() && std::ranges::none_of(sources, [](const Source& source) {
        return source.one_to_one && !source.key->closing;
    });
}

}  // namespace quarry::populate
