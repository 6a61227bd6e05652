// Both ends of quarry.shard_populate.
//
//   request  the settings; the seed, the whole load's rows, and the shard's; for each column its
//            name here, its type, its generator, and what its serial must start beyond
//   answer   1 and the rows written; or 0, if the shard leaves them to be routed
#include "extension/populate/write/shards.h"

#include "extension/populate/appending.h"
#include "extension/populate/row_ranges.h"
#include "extension/populate/write/load.h"
#include "extension/shards/settings.h"

extern "C" {
#include <access/transam.h>
#include <foreign/fdwapi.h>
#include <utils/builtins.h>
}

namespace quarry::shards {
namespace {

using generate::RowRange;
using populate::Job;
using populate::RowRanges;
using populate::TableRange;
using populate::Target;
using populate::TargetColumn;

// Generators read and write times and numbers under these.
constexpr std::array kForms{"timezone", "datestyle", "intervalstyle", "extra_float_digits",
                            "bytea_output"};

std::string type_text(const generate::ColumnType& type) {
    const auto name = [](Oid oid, std::int32_t modifier) {
        return pg::call(format_type_extended, oid, modifier,
                        bits16{FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY});
    };
    return concat(name(type.oid, type.modifier), " ", name(type.base, type.base_modifier));
}

bool has_insert_trigger(Relation table) {
    const TriggerDesc* all = table->trigdesc;
    return all != nullptr &&
           (all->trig_insert_before_row || all->trig_insert_after_row ||
            all->trig_insert_before_statement || all->trig_insert_after_statement);
}

// A shard has no search path to look its name up in.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the parser allows
bool names_a_users_type(const generate::Expression& expression) {
    return expression.type >= FirstGenbkiObjectId ||
           std::ranges::any_of(expression.operands, names_a_users_type);
}

// As in 'today 12:00'. Each server would read its own.
// NOLINTNEXTLINE(misc-no-recursion): likewise
bool may_read_the_clock(const generate::Expression& expression) {
    std::string words = " ";
    for (const unsigned char c : expression.text)
        words += std::isalpha(c) != 0 ? static_cast<char>(pg_ascii_tolower(c)) : ' ';
    words += ' ';
    const auto is_named = [&](const char* word) { return words.find(word) != std::string::npos; };
    return (expression.form == generate::Expression::Form::string &&
            std::ranges::any_of(std::array{" now ", " today ", " tomorrow ", " yesterday "},
                                is_named)) ||
           std::ranges::any_of(expression.operands, may_read_the_clock);
}

bool draws_keys(const TargetColumn& column) { return use_of(column) >= populate::Use::key; }

// These return why the rows must be made here, or null.

const char* obstacle_in_columns(const Target& target) {
    if (target.relation()->rd_rel->relispartition) return "it is itself a partition";
    if (has_insert_trigger(target.relation())) return "it has a trigger";
    const auto of_this_row = [&](const generate::Name& name) {
        return name.is_plain() && pg::find_column(target.relation(), name.column);
    };
    if (!std::ranges::all_of(target.read_by(target.all_columns()), of_this_row))
        return "a generator reads a helper or another row";
    for (const TargetColumn& column : target.columns) {
        if (column.computed) continue;
        if (!column.text) return "a column is left to its default";
        if (draws_keys(column)) return "a column has key() or reference()";
        const generate::Expression expression = column.expression();
        if (names_a_users_type(expression)) return "a generator names a type that is not built in";
        if (may_read_the_clock(expression)) return "a generator may read the clock";
        if (any_part(expression, [](const auto& part) { return is_call(part, "row_count"); }))
            return "a generator counts a table";
        // It may depend on a server's version, locale and clock.
        if (any_part(expression,
                     [](const auto& part) { return part.form == generate::Expression::Form::sql; }))
            return "a generator has SQL in it";
    }
    return nullptr;
}

const char* obstacle_in_rows(const Job& job, const RowRanges& row_ranges,
                             std::span<const TableRange> ranges) {
    const Target& target = job.target;
    const bool all_placed = std::ranges::count(ranges, InvalidOid, &TableRange::table) == 0;
    for (const populate::Rule* rule :
         populate::Keys(target, job.rules, job.range(), job.parent_rows).rejecting) {
        if (!rule->name.empty() || !all_placed) return "some rows may be passed over";
    }
    const auto is_fresh = [&](std::size_t column) {
        return row_ranges.whole().serial_bounds[column].has_value();
    };
    for (const populate::UniqueKey& key : target.unique_keys) {
        if (job.existing > 0 && std::ranges::none_of(key.columns, is_fresh))
            return "some rows may be passed over";
    }
    for (std::size_t i = 0; const TargetColumn& column : target.columns) {
        if (!row_ranges.is_steady(i++) && column.is_numbered())
            return "a column with a sequence is no serial";
        if (column.draws) return "a column draws from its sequence";
    }
    return nullptr;
}

std::optional<Shard> shard_for(const TableRange& range) {
    if (range.table == InvalidOid) return std::nullopt;
    const pg::OpenRelation table(range.table);
    std::optional<Shard> shard = as_shard(table.get());
    if (!shard || has_insert_trigger(table.get())) return std::nullopt;
    const int commands = pg::guard([&] {
        return GetFdwRoutineForRelation(table.get(), false)->IsForeignRelUpdatable(table.get());
    });
    return (commands & (1 << CMD_INSERT)) != 0 ? shard : std::nullopt;
}

void put_range(Packer& out, RowRange range) {
    out.put_count(range.rows);
    out.put(range.first);
}

RowRange get_range(Unpacker& in) {
    return {static_cast<std::int64_t>(in.get_count(INT64_MAX)), in.get<std::int64_t>()};
}

Call call_for(const Shard& shard, const Job& job, const populate::Whole& whole, RowRange rows) {
    Request out;
    put_settings(kForms, out);
    out.put_count(job.seed);
    put_range(out, whole.range);
    put_range(out, rows);
    std::vector<std::string> names;
    for (const TargetColumn* column : job.target.supplied()) {
        names.push_back(column->name);
        out.put_text(column->name);
        out.put_text(type_text(column->type));
        out.put_text(column->text);
        const auto& bound = whole.serial_bounds[column - job.target.columns.data()];
        out.put_count(bound ? 1 : 0);
        if (bound) out.put(*bound);
    }
    return call_of(shard, "shard_populate", names, out.parameter());
}

std::nullopt_t routed(const std::string& subject, const char* reason) {
    pg::guard([&] {
        ereport(DEBUG1, errmsg_internal("rows for %s are generated here, since %s", subject.c_str(),
                                        reason));
    });
    return std::nullopt;
}

std::uint64_t load_part(Job job, const populate::Whole& whole, RowRange rows) {
    job.rows = rows.rows;
    job.first_row = rows.first;
    job.existing = 0;
    job.whole = &whole;
    return populate::load(job);
}

// postgres_fdw writes with INSERT, which COPY's way of loading equals only for these.
bool takes_a_load(Relation table) {
    const char kind = table->rd_rel->relkind;
    return (kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE) &&
           table->rd_rules == nullptr && !pg::under_row_security(table);
}

}  // namespace

std::optional<std::uint64_t> populate_by_ranges(const Job& job) {
    std::vector<pg::OpenRelation> leaves = leaves_of(job.target);
    if (job.rows == 0 || take_shards(leaves).empty()) return std::nullopt;
    job.target.require_insert();
    const std::string name = pg::name_of(job.target.relation());
    if (const char* reason = obstacle_in_columns(job.target)) return routed(name, reason);
    const RowRanges row_ranges(job);
    const std::vector<TableRange> ranges = row_ranges.ranges();
    if (const char* reason = obstacle_in_rows(job, row_ranges, ranges)) return routed(name, reason);

    std::deque<Shard> shards;
    std::vector<Call> calls;
    std::vector<RowRange> sent;
    std::vector<RowRange> kept;
    for (const TableRange& range : ranges) {
        std::optional<Shard> shard = shard_for(range);
        (shard ? sent : kept).push_back(range.rows);
        if (!shard) continue;
        calls.push_back(
            call_for(shards.emplace_back(std::move(*shard)), job, row_ranges.whole(), range.rows));
    }
    if (calls.empty()) return routed(name, "no shard has a range of them to itself");
    if (!row_ranges.take_keys(job.range()))
        return routed(name, "another session has drawn some of their keys");

    Exchange exchange(calls);
    std::uint64_t written = 0;
    for (const RowRange rows : std::exchange(kept, {}))
        written += load_part(job, row_ranges.whole(), rows);
    {
        const client::Activity activity(job.name, "waiting for shards");
        for (std::size_t i = 0; i < sent.size(); ++i) {
            Answer& in = exchange.answers()[i];
            if (in.get_flag()) {
                written += in.get_count(INT64_MAX);
                continue;
            }
            routed(in.shard().subject, "its table there is of another kind");
            kept.push_back(sent[i]);
        }
    }
    exchange.close();
    for (const RowRange rows : kept) written += load_part(job, row_ranges.whole(), rows);
    job.sequences->finish(job.target);
    return written;
}

// quarry.shard_populate(target, columns, request)
QUARRY_FUNCTION(shard_populate) {
    Arguments given(call, 0);
    Received& in = given.request;
    Reply out(call);
    const pg::Settings forms;
    take_settings(kForms, in);
    const std::uint64_t seed = in.get_count();
    populate::Whole whole{get_range(in), {}};
    const RowRange rows = get_range(in);
    const __int128_t offset = __int128_t{rows.first} - whole.range.first;
    if (offset < 0 || offset + rows.rows > whole.range.rows) throw in.malformed();

    Target target(given.source, Target::Access::write);
    whole.serial_bounds.resize(target.columns.size());
    std::vector<generate::ColumnText> texts;
    texts.reserve(target.columns.size());
    for (const TargetColumn& column : target.columns) texts.push_back({column.name, "DEFAULT"});
    bool alike = takes_a_load(target.relation());
    for (const std::string& name : given.columns) {
        const std::size_t position = target.position(name);
        TargetColumn& column = target.columns[position];
        column.alias = in.get_required_text();
        alike &= in.get_required_text() == type_text(column.type);
        texts[position].text = in.get_required_text();
        if (in.get_flag()) whole.serial_bounds[position] = in.get<std::int64_t>();
    }
    out.put_count(alike ? 1 : 0);
    if (!alike) return out.done();
    target.name_generators(texts);
    target.require_insert();
    if (std::ranges::any_of(target.columns, draws_keys)) throw in.malformed();

    // The caller knows nothing of this table's constraints. A row that breaks one is an error, as
    // it would be if it were routed here, and is not rejected.
    populate::Rules rules(target);
    rules.all.clear();
    out.put_count(load_part({.target = target, .rules = rules, .seed = seed}, whole, rows));
    return out.done();
}

}  // namespace quarry::shards
