// The generators that a caller names for a target: what they read, and the keys that they imply.
#include <set>

#include "extension/pg/roles.h"
#include "extension/populate/target.h"

extern "C" {
#include <catalog/namespace.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/varlena.h>
}

namespace quarry::populate {
namespace {

// A plain name means a table of the child's schema, if that has one.
Oid parent_named(const std::string& name, Oid schema) {
    return pg::guard([&] {
        const Oid near =
            name.size() < NAMEDATALEN ? get_relname_relid(name.c_str(), schema) : InvalidOid;
        if (near != InvalidOid) return near;
        const RangeVar* written =
            makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(name.c_str())));
        const Oid folded = written->schemaname == nullptr
                               ? get_relname_relid(written->relname, schema)
                               : InvalidOid;
        return folded != InvalidOid ? folded : RangeVarGetRelid(written, AccessShareLock, false);
    });
}

}  // namespace

void Target::name_generators(const std::vector<generate::ColumnText>& texts) {
    for (const generate::ColumnText& text : texts) {
        if (generate::is_helper(text.name) && !pg::find_column(relation(), text.name)) {
            helpers.push_back(text);
            continue;
        }
        TargetColumn& column = columns[position(text.name)];
        const bool is_default = pg_strcasecmp(text.text.c_str(), "DEFAULT") == 0;
        if (is_default && (column.computed || column.default_value != nullptr)) {
            column.keeps_default = true;
        } else if (column.computed) {
            throw Error(
                sqlstate::generated_always,
                {.message = concat("column ", pg::quoted(text.name), " is a generated column"),
                 .hint = "Leave it out: the table computes it."});
        } else if (pg_strcasecmp(text.text.c_str(), "NEXTVAL") == 0 &&
                   column.sequence != InvalidOid) {
            column.draws = true;
            column.text = "serial()";  // until the generators are chosen
        } else {
            column.text = is_default ? "NULL" : text.text;
            const generate::Expression whole = column.expression();
            generate::for_column(column.name, [&] {
                follow_undeclared_key(&column - columns.data(), without_nulls(whole));
            });
        }
    }
}

void Target::follow_undeclared_key(std::size_t column, const generate::Expression& call) {
    if (!is_call(call, "reference")) return;
    const generate::Expression* parent = argument_of(call, 1, "parent");
    const generate::Expression* key = argument_of(call, 2, "key");
    if (parent == nullptr && key == nullptr) return;
    constexpr auto quoted = generate::Expression::Form::string;
    if (parent == nullptr || parent->form != quoted || (key != nullptr && key->form != quoted)) {
        throw generate::invalid("parent and key of reference must be names in single quotes",
                                "Write reference(parent => 'users').");
    }
    add_undeclared_key(column, parent_named(parent->text, RelationGetNamespace(relation())),
                       key == nullptr ? "" : key->text);
}

void Target::add_undeclared_key(std::size_t column, Oid parent, const std::string& key) {
    const pg::OpenRelation table = pg::open_table(parent);
    const std::optional<pg::Column> referred =
        key.empty() ? pg::default_key(table.get()) : pg::named_column(table.get(), key);
    if (!referred) {
        throw generate::invalid(
            concat(pg::name_of(table.get()), " has no key of one column"),
            "Name its column, as in reference(parent => 'users', key => 'login').");
    }
    const ForeignKey own{.name = concat(name(), '.', columns[column].name),
                         .constraint = InvalidOid,
                         .parent = parent,
                         .columns = {column},
                         .parent_columns = {referred->name},
                         .operators = {},
                         .match_full = false,
                         .deferrable = false,
                         .checkable = false,
                         .closing = parent == oid()};
    if (std::ranges::any_of(foreign_keys, [&](const ForeignKey& other) {
            return other.parent == parent && other.columns == own.columns;
        }))
        return;
    if (own.closing) columns[position(referred->name)].awaited = true;
    foreign_keys.insert(std::ranges::upper_bound(foreign_keys, own.name, {}, &ForeignKey::name),
                        own);
}

// A parent's row is found by the columns of its key, and children by those that they refer to.
std::vector<generate::Name> Target::read_by(const Columns& some,
                                            std::span<const generate::ColumnText> others) const {
    std::set<generate::Name> found;
    std::vector<generate::Name> open;
    const auto read = [&](const generate::Name& name) {
        if (found.insert(name).second) open.push_back(name);
    };
    const auto read_text = [&](const std::string& name, const std::string& text) {
        generate::for_column(name, [&] {
            for (const generate::Name& other : names_in(generate::parse(text))) {
                if (other.function.empty() && !other.is_plain()) foreign_key_of(other.column);
                read(other);
            }
        });
    };
    for (const std::size_t column : some)
        read_text(columns[column].name, columns[column].text.value_or("NULL"));
    for (const auto& [name, text] : others) read_text(name, text);
    while (!open.empty()) {
        const generate::Name name = std::move(open.back());
        open.pop_back();
        if (!name.function.empty()) continue;
        if (!name.is_plain()) {
            for (const std::size_t column : foreign_key_of(name.column).columns)
                read({columns[column].name});
        } else if (const auto column = std::ranges::find(columns, name.column, &TargetColumn::name);
                   column != columns.end()) {
            read_text(column->name, column->text.value_or("NULL"));
        } else if (const generate::ColumnText* helper = find_helper(name.column)) {
            read_text(helper->name, helper->text);
        }
    }
    return {found.begin(), found.end()};
}

const generate::ColumnText* Target::find_helper(const std::string& name) const {
    const auto found = std::ranges::find(helpers, name, &generate::ColumnText::name);
    return found == helpers.end() ? nullptr : &*found;
}

std::int64_t Target::row_count(const std::string& table) const {
    if (const auto known = row_counts.find(table); known != row_counts.end()) return known->second;
    if (!rows_at_end) throw generate::invalid("row_count cannot be used here");
    const pg::OpenRelation named =
        pg::open_table(parent_named(table, RelationGetNamespace(relation())));
    pg::require_select(named.get(), std::array{AttrNumber{0}});
    return row_counts[table] = rows_at_end(RelationGetRelid(named.get()));
}

}  // namespace quarry::populate
