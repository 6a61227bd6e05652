#include "extension/shards/shard.h"

#include <cstring>

#include "extension/pg/nodes.h"
#include "extension/shards/calls.h"

extern "C" {
#include <commands/defrem.h>
#include <foreign/foreign.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/varlena.h>
}

namespace quarry::shards {
namespace {

// These three raise PostgreSQL's errors.

const char* option(const List* options, std::string_view name, const char* otherwise) {
    for (DefElem* given : pg::items<DefElem>(options)) {
        if (given->defname == name) return defGetString(given);
    }
    return otherwise;
}

// By its code, since a wrapper may have any name.
bool uses_postgres_fdw(const ForeignServer& server) {
    const Oid handler = GetForeignDataWrapper(server.fdwid)->fdwhandler;
    char* library = nullptr;
    char* function = nullptr;
    if (handler != InvalidOid) fmgr_symbol(handler, &library, &function);
    if (library == nullptr || function == nullptr) return false;
    const std::string_view path = library;
    return path.substr(path.rfind('/') + 1) == "postgres_fdw" &&
           std::strcmp(function, "postgres_fdw_handler") == 0;
}

bool names_quarry(const ForeignServer& server) {
    List* names = NIL;
    SplitIdentifierString(pstrdup(option(server.options, "extensions", "")), ',', &names);
    return std::ranges::count(pg::items<const char>(names), std::string_view("quarry")) > 0;
}

}  // namespace

std::string Shard::column(const std::string& name) const {
    return pg::guard([&] {
        return option(GetForeignColumnOptions(table, get_attnum(table, name.c_str())),
                      "column_name", name.c_str());
    });
}

std::optional<Shard> as_shard(Relation table) {
    if (!Calls::kPossible || table->rd_rel->relkind != RELKIND_FOREIGN_TABLE) return std::nullopt;
    const ForeignTable* foreign = pg::call(GetForeignTable, RelationGetRelid(table));
    const ForeignServer* server = pg::call(GetForeignServer, foreign->serverid);
    const bool serves = pg::guard([&] {
        return uses_postgres_fdw(*server) &&
               (table->rd_rel->relispartition || names_quarry(*server));
    });
    if (!serves) return std::nullopt;
    const char* source = pg::guard([&] {
        return quote_qualified_identifier(
            option(foreign->options, "schema_name",
                   get_namespace_name(RelationGetNamespace(table))),
            option(foreign->options, "table_name", RelationGetRelationName(table)));
    });
    return Shard{
        foreign->relid, server->serverid,
        concat("shard ", pg::name_of(table), " on server ", pg::quoted(server->servername)),
        source};
}

std::vector<Shard> take_shards(std::vector<pg::OpenRelation>& tables) {
    std::vector<Shard> shards;
    for (pg::OpenRelation& table : std::exchange(tables, {})) {
        if (std::optional<Shard> shard = as_shard(table.get())) {
            shards.push_back(std::move(*shard));
        } else {
            tables.push_back(std::move(table));
        }
    }
    return shards;
}

}  // namespace quarry::shards
