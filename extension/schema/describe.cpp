// quarry.describe and quarry.describe_schema: from statistics to generators.
#include <numeric>
#include <set>

#include "extension/client/activity.h"
#include "extension/pg/query.h"
#include "extension/pg/roles.h"
#include "extension/populate/default_generator.h"
#include "extension/schema/document.h"
#include "extension/schema/masking.h"

extern "C" {
#include <catalog/pg_type_d.h>
}

namespace quarry::schema {
namespace {

using generate::shown;
using populate::contains;
using populate::ForeignKey;
using populate::Target;

std::string list_of(const std::vector<std::string>& values) {
    return concat("ARRAY[", pg::joined(values, pg::literal), "]");
}

std::string with_nulls(const std::string& text, const Statistics& statistics) {
    return statistics.null_share == 0
               ? text
               : concat("nullable(", text, ", ", shown(statistics.null_share), ")");
}

bool may_read(Relation table) {
    return !pg::under_row_security(table) &&
           std::ranges::any_of(pg::columns_of(table), [&](const pg::Column& column) {
               return pg::may_select(table, std::array{column.number});
           });
}

// A table that was not analysed since it was made or truncated has -1.
double rows_of(const Target& table) {
    const auto is_empty = [](const pg::OpenRelation& leaf) {
        return RELKIND_HAS_STORAGE(leaf->rd_rel->relkind) &&
               pg::call(RelationGetNumberOfBlocksInFork, leaf.get(), MAIN_FORKNUM) == 0;
    };
    return std::ranges::all_of(leaves_of(table), is_empty) ? 0
                                                           : table.relation()->rd_rel->reltuples;
}

class Description {
public:
    struct Options {
        std::optional<bool> mask_text;  // by default, all but categories
        bool whole_schema;              // then the copy is known to have the same constraints
    };

    Description(const Target& table, std::map<std::size_t, Statistics> seen, Options options)
        : table_(table),
          options_(options),
          rules_(table),
          statistics_(std::move(seen)),
          rows_(rows_of(table)) {
        if (rows_ < 0 || (statistics_.empty() && !(options.whole_schema && rows_ == 0))) {
            throw Error(
                sqlstate::object_not_in_prerequisite_state,
                {concat(pg::name_of(table.relation()), " has no statistics"), "",
                 concat("Run ANALYZE ", pg::qualified_name(table.oid()), ", once it has rows.")});
        }
        for (auto& [column, statistics] : statistics_) {
            const std::vector<std::string> common = statistics.common;
            conceal(column, statistics);
            if (options.whole_schema &&
                (statistics.common != common || !statistics.bounds.empty() || common.empty()) &&
                has_a_form(column))
                texts_[column] = "";
        }
        for (const ForeignKey& key : table.foreign_keys) refer(key);
        // Independent columns would seldom satisfy these, and each rejection costs a key its value.
        for (const populate::Rule& rule : rules_.all) {
            if (!options.whole_schema || rule.form != populate::Rule::Form::other ||
                rule.columns.size() < 2)
                continue;
            for (const std::size_t column : rule.columns) texts_[column] = "";
        }
        for (const populate::UniqueKey& key : table.unique_keys) keep_unique(key);
        for (const auto& [column, statistics] : statistics_) {
            pg::check_interrupts();
            if (!texts_.contains(column) && !table.columns[column].computed)
                texts_[column] = alike(column, false);
        }
    }

    std::vector<generate::ColumnText> columns() const {
        std::vector<generate::ColumnText> all;
        for (const auto& [column, text] : texts_) {
            if (!text.empty()) all.push_back({table_.columns[column].name, text});
        }
        return all;
    }

    TableSpec scaled(double scale) const {
        const double rows = std::max(std::round(rows_ * scale), rows_ > 0 && scale > 0 ? 1.0 : 0.0);
        if (rows >= 0x1p63)
            throw generate::invalid(
                concat("scale ", shown(scale), " gives more rows than a bigint counts"));
        return {static_cast<std::int64_t>(rows), may_lack_room_, columns()};
    }

private:
    populate::DefaultGenerator default_generator(std::size_t column) const {
        return {table_.columns[column].type, rules_.limits[column]};
    }

    // Whether a CHECK, such as a pattern, asks more of each value than made-up ones would give.
    bool has_a_form(std::size_t column) const {
        return std::ranges::any_of(rules_.all, [&](const populate::Rule& rule) {
            return rule.form == populate::Rule::Form::other &&
                   rule.columns == populate::Columns{column} &&
                   (rule.expression != nullptr || rule.of_domain != nullptr);
        });
    }

    // Labels and the values of a CHECK are in the catalog for anyone to read. But a list may be one
    // branch of an OR, or NOT VALID, and the column then has others. Other types than text may hold
    // text too, and lose their values.
    void conceal(std::size_t column, Statistics& statistics) {
        const populate::DefaultGenerator own = default_generator(column);
        if (populate::Grid::of(own.type) || populate::Limits::of({own.type.base, -1}).values)
            return;
        const auto unpadded = [&](const std::string& text) {
            return own.type.base == BPCHAROID ? text.substr(0, text.find_last_not_of(' ') + 1)
                                              : text;
        };
        std::optional<std::vector<std::string>>& values = rules_.limits[column].values;
        std::set<std::string> listed;
        for (const std::string& value : values.value_or(rules_.limits[column].named))
            listed.insert(unpadded(value));
        const auto is_listed = [&](const std::string& value) {
            return listed.contains(unpadded(value));
        };
        if (std::ranges::all_of(statistics.common, is_listed) &&
            std::ranges::all_of(statistics.bounds, is_listed))
            return;
        values.reset();
        if (options_.mask_text == false) return;
        if (!own.is_text()) listed.clear();
        if (!options_.mask_text) {
            for (const std::string& value : categories(table_.columns[column], statistics, rows_))
                listed.insert(unpadded(value));
        }
        (own.is_text() ? mask_texts : drop_values)(statistics, is_listed);
    }

    // Of those that have statistics, the one with the most values.
    std::optional<std::size_t> finest(populate::Columns columns) const {
        std::erase_if(columns, [&](std::size_t column) {
            return !statistics_.contains(column) || table_.columns[column].computed;
        });
        if (columns.empty()) return std::nullopt;
        return std::ranges::max(columns, {}, [&](std::size_t column) {
            return statistics_.at(column).distinct(rows_);
        });
    }

    // A key of several columns is known only by its finest.
    void refer(const ForeignKey& key) {
        populate::Columns own;
        for (const std::size_t column : key.columns) {
            if (key.closing && table_.columns[column].awaited) continue;
            if (options_.whole_schema) texts_.try_emplace(column);
            referring_.push_back(column);
            own.push_back(column);
        }
        const std::optional<std::size_t> column = finest(own);
        if (!column || !options_.whole_schema) return;
        const Statistics& statistics = statistics_.at(*column);
        const double parents = std::max<double>(pg::OpenRelation(key.parent)->rd_rel->reltuples,
                                                statistics.distinct(rows_));
        const double skew = statistics.skew(rows_, parents);
        if (skew == 0 && statistics.null_share == 0 && table_.columns[*column].key) return;
        const std::string shape =
            key.columns.size() == 1 && !key.closing && !table_.columns[*column].key
                ? shape_of(*column, parents, skew)
                : "";
        texts_[*column] = with_nulls(!shape.empty() ? concat("reference(", shape, ")")
                                     : skew == 0    ? "reference()"
                                                 : concat("reference(skew => ", shown(skew), ")"),
                                     statistics);
    }

    // The arguments for a key that neither chance nor Zipf's law explains; else empty. Only whole
    // numbers are named, since other keys may be private.
    std::string shape_of(std::size_t column, double parents, double skew) const {
        const Statistics& statistics = statistics_.at(column);
        const double referring = rows_ * (1 - statistics.null_share);
        const double used = statistics.distinct(rows_);
        if (referring < 2) return "";
        if (used > 0.99 * referring) return "n_distinct => -1";
        const double by_chance = -parents * std::expm1(-referring / parents);
        const bool all_listed = statistics.bounds.empty() && !statistics.common.empty();
        if (skew > 0 ? !all_listed : std::abs(used - by_chance) < 0.15 * by_chance) return "";
        const auto share = [&](double of_all) {
            return shown(std::min(of_all / (1 - statistics.null_share), 1.0));
        };
        std::string text = "n_distinct => " + shown(statistics.n_distinct);
        if (statistics.common.empty() || (skew == 0 && !all_listed)) return text;
        text += concat(", shares => ARRAY[", pg::joined(statistics.shares, share), "]");
        return table_.columns[column].is_integer()
                   ? concat(text, ", common => ", list_of(statistics.common))
                   : text;
    }

    // Beside a foreign key, a few values are assigned. Otherwise the finest column becomes
    // distinct.
    void keep_unique(const populate::UniqueKey& key) {
        for (const std::size_t column : key.period) texts_[column] = "";
        const auto is_left = [&](std::size_t column) {
            return has_a_form(column) && texts_.contains(column);
        };
        if (key.partial || !key.period.empty() || std::ranges::any_of(key.columns, is_left)) {
            may_lack_room_ = true;
            return;
        }
        if (std::ranges::any_of(key.columns,
                                [&](std::size_t column) { return contains(distinct_, column); }))
            return;
        populate::Columns own = key.columns;
        const bool has_parent = std::erase_if(own, [&](std::size_t column) {
                                    return contains(referring_, column);
                                }) > 0;
        if (const std::optional<std::size_t> column = finest(own)) {
            const Statistics& statistics = statistics_.at(*column);
            const populate::DefaultGenerator values = default_generator(*column);
            const bool few = has_parent && statistics.bounds.empty() && !statistics.common.empty();
            const bool narrow = values.limits.values || values.limits.marks ||
                                values.type.base == INT2OID || values.limits.length.high < 8;
            if (!few && !(narrow && options_.whole_schema) && !values.limits.values) {
                texts_[*column] = alike(*column, true);
                if (!texts_[*column].empty()) return distinct_.push_back(*column);
            }
            for (const std::size_t each : own) {
                const bool listed = few && statistics_.contains(each) &&
                                    statistics_.at(each).bounds.empty() &&
                                    !statistics_.at(each).common.empty();
                texts_[each] =
                    listed ? concat("key(choice(", list_of(statistics_.at(each).common), "))") : "";
            }
        }
        may_lack_room_ = true;
    }

    // Whole numbers with hardly a gap. A sample seldom has the very first.
    std::optional<std::string> serial(std::size_t column) const {
        const Statistics& statistics = statistics_.at(column);
        if (!table_.columns[column].is_integer() || !statistics.common.empty()) return std::nullopt;
        if (statistics.bounds.empty()) return "serial()";
        const double first = std::stod(statistics.bounds.front());
        if (std::stod(statistics.bounds.back()) - first > 1.05 * rows_) return std::nullopt;
        return first > 0 && first <= 1 + rows_ / 5000
                   ? "serial()"
                   : concat("serial(", statistics.bounds.front(), ")");
    }

    // The characters of the texts that are not common; nothing if there are none. Values of over a
    // kilobyte show only in the average.
    std::optional<std::size_t> width(std::size_t column) const {
        const Statistics& statistics = statistics_.at(column);
        const populate::DefaultGenerator own = default_generator(column);
        if (own.type.base == UUIDOID)
            return statistics.bounds.empty() ? std::nullopt : std::optional(36);
        if (!own.is_text() || own.limits.values) return std::nullopt;
        const double rest = 1 - std::accumulate(statistics.shares.begin(), statistics.shares.end(),
                                                statistics.null_share);
        double bytes = (statistics.width - 1) * (1 - statistics.null_share);
        for (std::size_t i = 0; i < statistics.common.size(); ++i)
            bytes -= statistics.shares[i] * statistics.common[i].size();
        if (statistics.bounds.empty() && rest < 0.01) return std::nullopt;
        double length = 0;
        double bound_bytes = 0;
        for (const std::string& bound : statistics.bounds) {
            length += static_cast<double>(characters(bound)) / statistics.bounds.size();
            bound_bytes += static_cast<double>(bound.size()) / statistics.bounds.size();
        }
        if (statistics.bounds.empty() || (rest > 0.2 && bytes / rest > 1.2 * bound_bytes + 8))
            length = bytes / rest;
        return std::clamp<std::int64_t>(
            std::llround(length), std::max<std::int64_t>(own.limits.length.low, 1),
            std::max<std::int64_t>({own.limits.length.low,
                                    std::min<std::int64_t>(own.limits.length.high, 100'000), 1}));
    }

    // A ratio would take a narrow column out of its type or its constraints. Numbers and times get
    // exactly -1 only in a key, since profile() leaves their bounds to keep that.
    double n_distinct(std::size_t column, bool unique) const {
        const Statistics& statistics = statistics_.at(column);
        const populate::DefaultGenerator own = default_generator(column);
        if (unique) return -1;

        const auto grid = populate::Grid::of(own.type);
        const bool capped =
            grid && !own.limits.spans.empty() && own.limits.spans.back().high < grid->range.high;
        if (own.type.base == INT2OID || (capped && grid->scale <= 0) || own.limits.length.high < 6)
            return std::max(std::round(statistics.distinct(rows_)), 1.0);
        return grid ? std::max(statistics.n_distinct, -0.999999999) : statistics.n_distinct;
    }

    // Empty if populate knows as much without it.
    std::string alike(std::size_t column, bool unique) const {
        Statistics statistics = statistics_.at(column);
        const populate::DefaultGenerator own = default_generator(column);
        if (statistics.null_share == 1) return "NULL";
        if (const auto text = unique ? serial(column) : std::nullopt)
            return with_nulls(*text, statistics);
        if (unique && own.type.base == UUIDOID) return with_nulls("uuid()", statistics);
        if (unique) {
            if (statistics.bounds.empty()) statistics.bounds = statistics.common;
            statistics.common.clear();
        }
        std::optional<std::size_t> characters = width(column);
        if (unique && own.is_text() && !characters)
            characters =
                std::min<std::int64_t>(std::max(statistics.width - 1, 1), own.limits.length.high);
        if (unique && !characters && (!populate::Grid::of(own.type) || statistics.bounds.empty()))
            return "";
        if (statistics.common.empty() && statistics.bounds.empty() && !characters) {
            const auto binds_it = [&](const populate::Rule& rule) {
                return rule.columns.size() > 1 && contains(rule.columns, column);
            };
            if (std::ranges::any_of(rules_.all, binds_it)) return "";
            try {
                return with_nulls(own.any(), statistics);
            } catch (const Error&) {
                return "";
            }
        }
        return profile(statistics, own, n_distinct(column, unique), characters);
    }

    static std::string profile(const Statistics& statistics, const populate::DefaultGenerator& own,
                               double n_distinct, std::optional<std::size_t> width) {
        std::vector<std::string> arguments;
        if (!statistics.common.empty()) {
            // profile() sorts numbers and times itself, and takes the rest in the order given.
            const std::vector<std::string> labels =
                own.limits.values.value_or(std::vector<std::string>());
            std::map<std::pair<std::size_t, std::string>, double> sorted;
            for (std::size_t i = 0; const std::string& value : statistics.common)
                sorted[{own.is_text() ? 0 : std::ranges::find(labels, value) - labels.begin(),
                        value}] += statistics.shares[i++];
            arguments.push_back(concat(
                "common => ARRAY[",
                pg::joined(sorted,
                           [](const auto& entry) { return pg::literal(entry.first.second); }),
                "]"));
            arguments.push_back(concat(
                "shares => ARRAY[",
                pg::joined(sorted, [](const auto& entry) { return shown(entry.second); }), "]"));
        }
        if (!statistics.bounds.empty())
            arguments.push_back("bounds => " + list_of(statistics.bounds));
        arguments.push_back("n_distinct => " + shown(n_distinct));
        if (statistics.null_share > 0)
            arguments.push_back("null_share => " + shown(statistics.null_share));
        if (statistics.correlation)
            arguments.push_back("correlation => " +
                                shown(std::clamp(*statistics.correlation, -1.0, 1.0)));
        if (width) arguments.push_back(concat("width => ", *width));
        return concat("profile(", pg::joined(arguments), ")");
    }

    const Target& table_;
    Options options_;
    populate::Rules rules_;
    std::map<std::size_t, Statistics> statistics_;
    double rows_;
    std::map<std::size_t, std::string> texts_;  // empty for a column that is left to populate
    populate::Columns referring_;
    populate::Columns distinct_;
    bool may_lack_room_ = false;
};

// Reading constraints and indexes runs the functions in them, so the table's owner does that. Only
// the statistics are read as the caller.
template <typename Use>
auto with_description(Relation relation, Description::Options options, const Use& use) {
    std::optional<pg::AsOwner> owner(relation->rd_rel->relowner);
    const Target table(RelationGetRelid(relation), Target::Access::read);
    owner.reset();
    std::map<std::size_t, Statistics> statistics = statistics_of(table);
    owner.emplace(relation->rd_rel->relowner);
    return use(Description(table, std::move(statistics), options));
}

std::optional<bool> next_mask_text(pg::Call& call) {
    const pg::Value given = call.next();
    return given ? std::optional(DatumGetBool(*given)) : std::nullopt;
}

Datum describe_tables(pg::Call& call, bool several) {
    const Schemas schemas = Schemas::next_of(call, several);
    const double scale = DatumGetFloat8(call.next_required("scale"));
    const std::optional<bool> mask_text = next_mask_text(call);
    if (!(scale >= 0) || std::isinf(scale))
        throw generate::invalid(
            concat("scale must be finite and not negative, not ", shown(scale)));
    const client::Activity activity("describe_schema", "reading statistics");
    const pg::Scratch scratch;
    TableSpecs specs;
    for (const auto& [name, oid] : schemas.tables()) {
        const pg::Scratch::Use use(scratch);
        const pg::OpenRelation table = pg::open_table(oid);
        if (!may_read(table.get())) continue;
        specs[name] = with_description(table.get(), {mask_text, true},
                                       [&](const Description& own) { return own.scaled(scale); });
    }
    return to_jsonb(specs);
}

}  // namespace

// quarry.describe(source, mask_text)
QUARRY_FUNCTION(describe) {
    const pg::OpenRelation table = pg::open_table(DatumGetObjectId(call.next_required("source")));
    const std::optional<bool> mask_text = next_mask_text(call);
    if (table->rd_rel->relkind == RELKIND_VIEW) {
        throw Error(sqlstate::wrong_object_type,
                    {concat(pg::name_of(table.get()), " is a view, which has no statistics"), "",
                     "Describe its tables, or a materialized view."});
    }
    pg::require_schema_of(table.get());
    if (!may_read(table.get())) {
        throw Error(sqlstate::insufficient_privilege,
                    {concat("permission denied for the statistics of ", pg::name_of(table.get())),
                     "", "They need SELECT on a column, and no row-level security."});
    }
    const client::Activity activity("describe", "reading statistics");
    return to_jsonb(with_description(table.get(), {mask_text, false},
                                     [](const Description& own) { return own.columns(); }));
}

// quarry.describe_schema(schema, scale, mask_text)
QUARRY_FUNCTION(describe_schema) { return describe_tables(call, false); }

// quarry.describe_schemas(schemas, scale, mask_text)
QUARRY_FUNCTION(describe_schemas) { return describe_tables(call, true); }

}  // namespace quarry::schema
