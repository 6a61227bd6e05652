#include "extension/populate/choosing.h"

#include "extension/pg/nodes.h"
#include "extension/populate/appending.h"
#include "extension/populate/conditions.h"
#include "extension/populate/default_generator.h"
#include "extension/populate/finishing.h"
#include "extension/populate/lifecycle.h"
#include "extension/populate/periods.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <optimizer/optimizer.h>
}

namespace quarry::populate {
namespace {

using generate::Expression;
using generate::Type;
using Kind = Comparison::Kind;

// A serial with this many values never runs out before the disk does.
constexpr std::int64_t kPlenty = 2'000'000'000;

class Chooser {
public:
    Chooser(Target& target, const Job& job, Style style)
        : columns_(target.columns),
          target_(target),
          job_(job),
          lifelike_(style == Style::lifelike),
          comparisons_(job.rules.comparisons),
          limits_(job.rules.limits),
          visited_(columns_.size()) {
        const generate::RowRange range = job.range();
        last_row_ = std::max<std::int64_t>(range.first + (range.rows - 1), 1);
    }

    // Returns the columns that it has chosen for.
    Columns choose() {
        for (std::size_t column = 0; column < columns_.size(); ++column) {
            if (refers_too_late(column)) columns_[column].text = std::nullopt;
            if (columns_[column].draws) draw(column);
            if (is_ours(column)) open_.push_back(column);
        }
        chosen_ = open_;
        for (const ForeignKey& key : target_.foreign_keys) refer(key);
        leave_gaps();
        for (const std::size_t column : Columns(open_)) number_by_sequence(column);
        for (const UniqueKey& key : target_.unique_keys) {
            if (key.period.empty()) continue;
            for (auto& [column, text] : slots_for(job_, key, limits_[key.period[0]], open_))
                set(column, std::move(text));
        }
        for (const UniqueKey& key : target_.unique_keys) {
            if (key.period.empty()) keep_unique(key);
        }
        for (const bool downward : {true, false}) {
            for (const std::size_t column : Columns(open_)) {
                if (!downward || lies_below_decided(column, 0)) settle(column, downward);
            }
        }
        if (lifelike_) spell_emails();
        return chosen_;
    }

private:
    bool is_open(std::size_t column) const { return contains(open_, column); }

    void set(std::size_t column, std::optional<std::string> text) {
        columns_[column].text = std::move(text);
        std::erase(open_, column);
    }

    DefaultGenerator default_generator(std::size_t column,
                                       const std::vector<Limits>& limits) const {
        return {columns_[column].type, limits[column],
                lifelike_ ? Hint::of(columns_[column].name, target_.name()) : Hint{}, lifelike_};
    }

    bool is_compared(std::size_t column) const {
        return std::ranges::any_of(comparisons_, [&](const Comparison& pair) {
            return pair.left == column || pair.right == column;
        });
    }

    // Its values are needed before a cycle is closed, so a key that closes one can only match them.
    bool refers_too_late(std::size_t column) const {
        const auto has_it = [&](const ForeignKey& key) {
            return !key.closing && contains(key.columns, column);
        };
        return columns_[column].awaited && target_.in_foreign_key(column) &&
               use_of(columns_[column]) == Use::reference &&
               std::ranges::none_of(target_.foreign_keys, has_it);
    }

    static bool cycles(const TargetColumn& own) {
        return Sequence(own.sequence, Sequence::Access::read).options().seqcycle;
    }

    // Whether the default could give a key that a row has, as after a restore without setval.
    bool lags_behind_keys(const TargetColumn& own) const {
        if (!own.key || job_.existing == 0 || !may_draw(target_, own) || cycles(own) ||
            !target_.may_insert(own)) {
            return false;
        }
        const Sequence sequence(own.sequence, Sequence::Access::read);
        const auto last = extreme(target_, own, Type::number, sequence.descends());
        return last && !sequence.comes_before(*last, sequence.next());
    }

    // Whether we choose its generator.
    bool is_ours(std::size_t column) const {
        const TargetColumn& own = columns_[column];
        if (own.computed || own.supplied() || own.keeps_default) return false;
        if (own.default_value == nullptr || own.awaited || own.foreseen) return true;
        if (own.sequence == InvalidOid && job_.rules.refuse(column, own.default_value)) return true;
        if (!lifelike_) return lags_behind_keys(own);
        if (target_.in_foreign_key(column) ||
            default_generator(column, limits_).states().size() > 1)
            return true;
        if (own.sequence != InvalidOid && own.is_integer()) return may_move(own) && !cycles(own);
        const auto binds = [&](const Rule& rule) {
            return contains(rule.columns, column) && (rule.name.empty() || rule.columns.size() > 1);
        };
        return own.key || std::ranges::any_of(job_.rules.all, binds) ||
               pg::call(contain_mutable_functions, reinterpret_cast<Node*>(own.default_value));
    }

    // ---- Foreign keys

    std::string reference_for(const ForeignKey& key) const {
        if (key.constraint != InvalidOid) return "reference()";
        const bool near =
            pg::call(get_rel_namespace, key.parent) == RelationGetNamespace(target_.relation());
        return concat(
            "reference(parent => ",
            pg::literal(near ? pg::call(get_rel_name, key.parent) : pg::qualified_name(key.parent)),
            ")");
    }

    // A profile's values are like the parent's, but need not be among them.
    void refer(const ForeignKey& key) {
        for (const std::size_t column : key.columns) {
            if (key.closing && columns_[column].awaited) continue;
            if (is_open(column)) set(column, limits_[column].null ? "NULL" : reference_for(key));
            const Expression given = columns_[column].expression();
            if (!is_call(given, "profile")) continue;
            const auto nulls = std::ranges::find(given.operands, "null_share", &Expression::label);
            set(column, nulls == given.operands.end() || nulls->form != Expression::Form::number
                            ? reference_for(key)
                            : concat("nullable(", reference_for(key), ", ", nulls->text, ")"));
        }
    }

    // ---- Unique keys

    void draw(std::size_t column) {
        TargetColumn& own = columns_[column];
        if (!may_draw(target_, own)) {
            throw generate::ColumnError(
                own.name, {sqlstate::insufficient_privilege,
                           {"NEXTVAL needs a column of numbers, and USAGE on its sequence"}});
        }
        own.draws = true;
        set(column, series_of(own));
    }

    // Constraints or partition bounds that the sequence's next numbers would break come first.
    void number_by_sequence(std::size_t column) {
        const TargetColumn& own = columns_[column];
        if (!own.is_numbered()) return;
        const Sequence sequence(own.sequence, Sequence::Access::read);
        const auto allows = [&](__int128_t key) {
            const auto number = static_cast<std::int64_t>(key);
            return !own.is_integer() || !sequence.is_in_range(key) ||
                   !intersection(limits_[column].spans, {{number, number}}).empty();
        };
        if (may_draw(target_, own) && allows(sequence.next())) return draw(column);
        if (!own.is_integer()) return;
        const FormData_pg_sequence& options = sequence.options();
        if (sequence.step() != 1)
            return set(column, concat("serial(", options.seqstart, ", ", sequence.step(), ")"));
        limits_[column].spans =
            intersection(limits_[column].spans, {{options.seqstart, options.seqmax}});
        if (const auto text = serial(column)) set(column, text);
    }

    // Rows that are rejected use up values too.
    bool serial_fits(std::size_t column, std::int64_t start, __int128_t room) const {
        const TargetColumn& own = columns_[column];
        const auto rejects = [](const Rule& rule) { return rule.form != Rule::Form::steered; };
        const bool lossy = !target_.predicated.empty() || !job_.rules.comparisons.empty() ||
                           target_.foreign_keys.size() > 1 ||
                           std::ranges::any_of(job_.rules.all, rejects);
        __int128_t used = last_row_ - job_.rows;
        if (job_.existing > 0 && own.is_integer()) {
            used = std::max(
                used,
                __int128_t{extreme(target_, own, Type::number, false).value_or(start)} - start + 1);
        }
        return used + __int128_t{job_.rows} * (lossy && room < kPlenty ? 4 : 1) <= room;
    }

    // Whether a key of times can ascend over years.
    bool is_spread(const DefaultGenerator& own) const {
        const Type type = generate::type_of(own.type.base);
        return lifelike_ && is_moment(type) && type != Type::date && own.type.tick() == 1 &&
               own.is_free();
    }

    // A generator that gives each row a value of its own, and has enough of them.
    std::optional<std::string> serial(std::size_t column) const {
        const DefaultGenerator own = default_generator(column, limits_);
        const Limits& limits = own.limits;
        if (limits.values || limits.null) return std::nullopt;
        if (const auto grid = Grid::of(own.type)) {
            if (is_spread(own)) return "timeline('2020-01-01 00:00+00', '2026-01-01 00:00+00')";
            if (is_moment(grid->type) && own.is_free()) return fitting_generator(own.type, true);
            const std::int64_t one = grid->steps(1);
            const Spans ahead = intersection(limits.spans, {{one, INT64_MAX}});
            if (grid->type != Type::number || one == 0 || ahead.empty()) return std::nullopt;
            const std::int64_t start = ceil_div(ahead[0].low, one);
            const std::int64_t end = std::min<std::int64_t>(
                ahead[0].high / one, own.type.base == FLOAT4OID ? 1 << 24 : INT64_MAX);
            if (!serial_fits(column, start, __int128_t{end} - start + 1)) return std::nullopt;
            return start == 1 ? "serial()" : concat("serial(", start, ")");
        }
        if (own.type.base == UUIDOID) return "uuid()";
        if (own.type.base == JSONBOID) return "serial()";
        if (own.type.base == BYTEAOID && own.takes_length(16, 16))
            return lifelike_ ? "uuid()" : "bytes(16)";
        if (!own.is_text()) return std::nullopt;
        if (own.hint.words != nullptr && own.any() == "email()") return "email()";
        if (const auto name = own.numbered_name(std::ssize(concat(last_row_)) + 1)) return name;
        if (own.takes_length(36, 36)) return "uuid()";
        const bool digits_fit = own.takes_length(1, std::ssize(concat(last_row_)) + 1);
        return digits_fit && !lifelike_ ? std::optional("serial()") : std::nullopt;
    }

    // Beside a parent, a column such as a line's number needs only a few values.
    std::optional<std::string> few_values(std::size_t column, const UniqueKey& key) const {
        const DefaultGenerator own = default_generator(column, limits_);
        const auto grid = Grid::of(own.type);
        const auto is_cyclic = [](const ForeignKey& other) { return other.closing || other.ahead; };
        if (target_.per && columns_[column].is_integer() &&
            contains(key.columns, target_.foreign_key_of(target_.per->column).columns) &&
            !intersection(own.limits.spans, {{1, 1}}).empty())
            return "line_number()";
        if (!lifelike_ || !grid || own.limits.spans.empty() || is_spread(own) || target_.per ||
            std::ranges::any_of(target_.foreign_keys, is_cyclic))
            return std::nullopt;
        for (const ForeignKey& parent : target_.foreign_keys) {
            const auto overlaps = [&](const ForeignKey& other) {
                return &other != &parent && overlap(other.columns, parent.columns);
            };
            if (!contains(key.columns, parent.columns) ||
                key.columns.size() != parent.columns.size() + 1 ||
                !are_references(target_, parent.columns) ||
                std::ranges::any_of(target_.foreign_keys, overlaps)) {
                continue;
            }
            const __int128_t needed =
                10 * __int128_t{
                         ceil_div(last_row_, std::max<std::int64_t>(job_.parent_rows(parent), 1))};
            Span span = own.window().front();
            const std::int64_t stride = own.stride({span});
            const __int128_t high = span.low + needed * stride - 1;
            if (!columns_[column].is_integer() && high <= span.high) return own.key({span}, stride);
            span.high = static_cast<std::int64_t>(std::min<__int128_t>(high, INT64_MAX));
            if (intersection(own.limits.spans, {span}) == Spans{span})
                return own.key({span}, stride);
        }
        return std::nullopt;
    }

    void keep_unique(const UniqueKey& key) {
        Columns open;
        bool kept = false;
        for (const std::size_t column : key.columns) {
            if (is_open(column)) {
                if (!key.partial || !contains(target_.predicated, column) ||
                    !limits_[column].values)
                    open.push_back(column);
            } else {
                kept |= columns_[column].expression().name.function == generate::kLineNumber;
                kept |= use_of(columns_[column]) == Use::distinct ||
                        use_of(columns_[column]) == Use::unknown;
            }
        }
        for (const UniqueKey* other = target_.unique_keys.data(); other != &key; ++other)
            kept |= !other->partial && contains(key.columns, other->columns);

        // Columns that tend to be identifiers come first.
        std::ranges::stable_sort(open, {}, [&](std::size_t column) {
            const DefaultGenerator own = default_generator(column, limits_);
            return std::tuple(!own.is_free() || is_compared(column),
                              !columns_[column].is_integer() && own.type.base != UUIDOID,
                              !own.is_text());
        });
        for (const std::size_t column : open) {
            if (kept &&
                (lifelike_ || !default_generator(column, limits_).is_free() || is_compared(column)))
                continue;
            std::optional<std::string> text = few_values(column, key);
            if (!text) text = serial(column);
            if (text) set(column, text);
            kept |= text.has_value();
        }
        if (kept) return;
        for (const std::size_t column : open) {
            if (const auto text = default_generator(column, limits_).any_key()) set(column, text);
        }
        // The caller's own generators join in where they can, unless the key is all the caller's
        // affair.
        if (!lifelike_ && std::ranges::none_of(key.columns, [&](std::size_t column) {
                return target_.in_foreign_key(column);
            }))
            return;
        for (const std::size_t column : key.columns) {
            const Expression given = columns_[column].expression();
            const auto is_whole = [](const Expression& bound) {
                return bound.form == Expression::Form::number;
            };
            if ((is_call(given, "uniform_int") && std::ranges::all_of(given.operands, is_whole)) ||
                is_call(given, "pattern") || is_call(given, "regex") ||
                (is_call(given, "choice") && given.operands.size() == 1)) {
                const std::string text = columns_[column].text.value_or("");
                set(column,
                    concat("key(", text, text.find("--") == std::string::npos ? ")" : "\n)"));
            }
        }
    }

    // ---- One column against another

    // Whether one of its columns can be made from the other.
    bool can_follow(const Comparison& pair) const {
        const auto a = Grid::of(columns_[pair.left].type);
        const auto b = Grid::of(columns_[pair.right].type);
        if (pair.kind == Kind::equal) return true;
        return pair.kind != Kind::unequal && a && b && a->type != Type::time &&
               (a->type == b->type || (is_moment(a->type) && is_moment(b->type)));
    }

    // Generators cannot read a column that is left to its default, so its value becomes a bound.
    void heed_default(std::size_t column, const char* symbol, std::size_t other) {
        const TargetColumn& fixed = columns_[other];
        const auto grid = Grid::of(columns_[column].type);
        if (!grid || is_open(other) || fixed.supplied() || fixed.default_value == nullptr) return;
        Spans& spans = limits_[column].spans;
        spans = intersection(spans, spans_beside(*grid, symbol, fixed.default_value));
    }

    // Each column leaves room for those that must be above and below it.
    void leave_gaps() {
        std::erase_if(comparisons_, [&](const Comparison& pair) { return !can_follow(pair); });
        for (const auto& [left, kind, right] : comparisons_) {
            heed_default(left, kind == Kind::less ? "<" : "<=", right);
            heed_default(right, kind == Kind::less ? ">" : ">=", left);
        }
        for (std::size_t round = 0; round < comparisons_.size(); ++round) {
            pg::check_interrupts();
            for (const auto& [left, kind, right] : comparisons_) {
                Spans& lesser = limits_[left].spans;
                Spans& greater = limits_[right].spans;
                const auto a = Grid::of(columns_[left].type);
                const auto b = Grid::of(columns_[right].type);
                if (!a || !b || !a->matches(*b) || lesser.empty() || greater.empty()) continue;
                const bool apart = kind == Kind::less;
                greater = intersection(
                    greater,
                    {{lesser.front().low + (apart && lesser.front().low < INT64_MAX), INT64_MAX}});
                if (!greater.empty())
                    lesser = intersection(lesser, {{INT64_MIN, greater.back().high - apart}});
            }
        }
    }

    bool can_be_read(std::size_t column) const {
        return columns_[column].supplied() && use_of(columns_[column]) != Use::reference &&
               columns_[column].expression().form != Expression::Form::null &&
               (visited_[column] || names_in(columns_[column].expression()).empty());
    }

    bool lies_below_decided(std::size_t column, std::size_t depth) const {
        pg::check_interrupts();
        pg::call(check_stack_depth);
        return depth <= comparisons_.size() &&
               std::ranges::any_of(comparisons_, [&](const Comparison& pair) {
                   return pair.left == column &&
                          (is_open(pair.right) ? lies_below_decided(pair.right, depth + 1)
                                               : can_be_read(pair.right));
               });
    }

    // Its neighbours on one side come first.
    void settle(std::size_t column, bool downward) {
        if (!is_open(column) || visited_[column]) return;
        pg::call(check_stack_depth);
        visited_[column] = true;
        for (const Comparison& pair : comparisons_) {
            if (downward && pair.left == column && lies_below_decided(pair.right, 0))
                settle(pair.right, downward);
            if (!downward && pair.right == column) settle(pair.left, downward);
        }
        std::optional<std::string> text = following(column);
        set(column, text ? text : alone(column));
    }

    std::optional<std::string> following(std::size_t column) const {
        std::optional<std::string> text;
        const DefaultGenerator own = default_generator(column, job_.rules.preferred);
        const Spans& allowed = limits_[column].spans;
        for (const Comparison& pair : comparisons_) {
            const bool above = pair.right == column;
            const std::size_t other = above ? pair.left : pair.right;
            if ((!above && pair.left != column) || !can_be_read(other) || own.limits.null) continue;
            std::string name = pg::identifier(columns_[other].name);
            if (pair.kind == Kind::equal) return name;
            const auto grid = Grid::of(own.type);
            const auto theirs = Grid::of(columns_[other].type);
            if (!grid || !theirs || allowed.size() != 1) continue;

            const Spans window = own.window();
            const std::int64_t stride = own.stride(window);
            const std::int64_t gap =
                pair.kind == Kind::less || !grid->matches(*theirs) ? stride : 0;
            const std::string low = grid->point(allowed[0].low);
            const std::string high = grid->point(allowed[0].high);
            const char* sign = above ? " + " : " - ";
            if (text) {
                const std::string bound = concat(name, sign, grid->length(gap));
                text = concat("clamp(", *text, ", ", above ? bound : low, ", ",
                              above ? high : bound, ")");
                continue;
            }
            const auto reach = static_cast<std::int64_t>(
                Span{window.front().low, window.back().high}.size() / 20 / stride);
            text = concat(name, sign, "uniform_int(", gap / stride, ", ",
                          std::max<std::int64_t>(reach, 2), ")",
                          grid->length(stride) == "1" ? "" : " * " + grid->length(stride));
            const bool narrow = grid->range.size() < kPlenty && grid->type == Type::number;
            if (narrow || allowed[0].high < grid->range.high - 100 ||
                allowed[0].low > grid->range.low + 100)
                text = concat("clamp(", *text, ", ", low, ", ", high, ")");
        }
        return text;
    }

    // ---- The rest

    // Of a column with a few states, the default is the commonest. Most rows are live.
    static std::optional<std::string> mostly_usual(const TargetColumn& column,
                                                   const DefaultGenerator& own) {
        const std::vector<std::string> states = own.states();
        if (states.size() < 2) return std::nullopt;
        if (column.type.base == BOOLOID && (marks_an_end(column.name) || marks_life(column.name)))
            return marks_an_end(column.name) ? "bernoulli(0.05)" : "bernoulli(0.95)";
        const auto* fixed = column.default_value == nullptr
                                ? nullptr
                                : pg::as<Const>(pg::call(eval_const_expressions, nullptr,
                                                         pg::as<Node>(column.default_value)));
        if (fixed == nullptr || !IsA(fixed, Const) || fixed->constisnull) return std::nullopt;
        std::string usual = pg::text_of(fixed->constvalue, fixed->consttype);
        if (column.type.base == BPCHAROID) usual.erase(usual.find_last_not_of(' ') + 1);
        if (std::ranges::count(states, usual) == 0) return std::nullopt;
        if (column.type.base == BOOLOID) return usual == "t" ? "bernoulli(0.9)" : "bernoulli(0.1)";
        const auto weight = [&](const std::string& state) {
            return concat(state == usual ? 2 * (states.size() - 1) : 1);
        };
        return concat("choice(ARRAY[", pg::joined(states, pg::literal), "], ARRAY[",
                      pg::joined(states, weight), "])");
    }

    // Nothing if it is left to its default after all.
    std::optional<std::string> alone(std::size_t column) const {
        const TargetColumn& own = columns_[column];
        const DefaultGenerator usual = default_generator(column, job_.rules.preferred);
        if (is_compared(column) && Grid::of(own.type) && !usual.limits.null &&
            !limits_[column].spans.empty()) {
            const Spans window = intersection(usual.window(), limits_[column].spans);
            if (window != usual.window())
                return usual.uniform(window.empty() ? default_generator(column, limits_).window()
                                                    : window);
        }
        if (const auto state = lifelike_ ? mostly_usual(own, usual) : std::nullopt) return state;
        try {
            return generate::for_column(own.name, [&] { return usual.any(); });
        } catch (const Error&) {
            if (!lifelike_ || (own.not_null && own.default_value == nullptr)) throw;
            return own.default_value == nullptr ? std::optional("NULL") : std::nullopt;
        }
    }

    // An address is made of the row's own names, if we made those.
    void spell_emails() {
        const auto with = [&](const char* text) {
            return std::ranges::find(columns_, text, &TargetColumn::text);
        };
        const auto first = with("first_name()");
        const auto last = with("last_name()");
        const auto email = with("email()");
        if (email == columns_.end() || !contains(chosen_, email - columns_.begin())) return;
        std::string names = first != columns_.end() ? pg::identifier(first->name) : "";
        if (last != columns_.end())
            names += (names.empty() ? "last_name => " : ", ") + pg::identifier(last->name);
        email->text = concat("email(", names, ")");
    }

    std::vector<TargetColumn>& columns_;
    const Target& target_;
    const Job& job_;
    bool lifelike_;
    std::int64_t last_row_;
    std::vector<Comparison> comparisons_;
    std::vector<Limits> limits_;
    Columns chosen_;  // whose generators are ours to choose
    Columns open_;    // those of them that have none yet
    std::vector<bool> visited_;
};

}  // namespace

void choose_generators(Target& target, Rules& rules, const Job& job, Style style) {
    const Columns chosen = Chooser(target, job, style).choose();
    finish_generators(target, rules, job, chosen, style);
}

}  // namespace quarry::populate
