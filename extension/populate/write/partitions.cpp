#include "extension/populate/write/partitions.h"

#include <numeric>

extern "C" {
#include <access/attmap.h>
#include <executor/executor.h>
#include <storage/lmgr.h>
}

namespace quarry::populate {

std::vector<int> attribute_map(Relation root, Relation partition) {
#if PG_VERSION_NUM >= 160000
    const AttrMap* map = pg::call(build_attrmap_by_name, root->rd_att, partition->rd_att, false);
#else
    const AttrMap* map = pg::call(build_attrmap_by_name, root->rd_att, partition->rd_att);
#endif
    std::vector<int> places(map->attnums, map->attnums + map->maplen);
    for (int& place : places) --place;
    return places;
}

Partitions::Partitions(Relation root) {
    EState* state = pg::call(CreateExecutorState);
    const auto add = [&](Oid oid) {
        pg::OpenRelation table(oid);
        if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE) {
            leaves_.push_back(std::move(table));
            return static_cast<int>(leaves_.size() - 1);
        }
        Relation own = table.get();
        levels_.push_back({std::move(table), {own, state}, attribute_map(root, own)});
        levels_.back().columns.resize(own->rd_att->natts);
        return ~static_cast<int>(levels_.size() - 1);
    };
    add(RelationGetRelid(root));
    for (std::size_t i = 0; i < levels_.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
        for (const Oid oid : levels_[i].router.partitions())
            levels_[i].children.push_back(add(oid));
    }
}

std::vector<Oid> Partitions::oids() const {
    std::vector<Oid> all;
    all.reserve(leaves_.size());
    for (const pg::OpenRelation& leaf : leaves_) all.push_back(RelationGetRelid(leaf.get()));
    return all;
}

bool Partitions::lock() const {
    const auto locks = [](const pg::OpenRelation& table) {
        return pg::call(ConditionalLockRelation, table.get(), RowExclusiveLock);
    };
    return std::ranges::all_of(levels_, locks, &Level::table) &&
           std::ranges::all_of(leaves_, locks);
}

// A dropped attribute is never read, so any column may stand for it.
void Partitions::route(std::span<const generate::Datums> columns, std::size_t begin,
                       std::size_t end, int* leaves) {
    if (levels_.empty()) return std::fill(leaves + begin, leaves + end, 0);
    levels_[0].rows.resize(end - begin);
    std::iota(levels_[0].rows.begin(), levels_[0].rows.end(), begin);
    for (Level& level : levels_) {
        if (level.rows.empty()) continue;
        for (std::size_t i = 0; i < level.columns.size(); ++i)
            level.columns[i] = columns[std::max(level.attributes[i], 0)];
        level.router.place(level.columns, level.rows, leaves);
        for (const std::uint32_t row : level.rows) {
            if (leaves[row] < 0) continue;
            leaves[row] = level.children[leaves[row]];
            if (leaves[row] < 0) levels_[~leaves[row]].rows.push_back(row);
        }
        level.rows.clear();
    }
}

}  // namespace quarry::populate
