#include "extension/schema/steps.h"

extern "C" {
#include <catalog/partition.h>
}

namespace quarry::schema {

Step* Steps::of(Oid table) const {
    while (!by_oid.contains(table) && pg::call(get_rel_relispartition, table))
        table = pg::call(get_partition_parent, table, true);
    return by_oid.contains(table) ? by_oid.at(table) : nullptr;
}

bool counts_keys(const ForeignKey& key) {
    const pg::OpenRelation parent(key.parent);
    const auto has_no_null = [&](const std::string& name) {
        return populate::attribute_named(parent.get(), name).attnotnull;
    };
    return (parent->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
            !parent->rd_rel->relhassubclass) &&
           std::ranges::all_of(key.parent_columns, has_no_null);
}

}  // namespace quarry::schema
