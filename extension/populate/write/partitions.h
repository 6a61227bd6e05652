// The tables that hold a target's rows, and which of them each row goes to.
#pragma once

#include <deque>

#include "extension/populate/partition_router.h"
#include "extension/populate/target.h"

namespace quarry::populate {

// For each attribute of a partition, the place of the root's of that name; -1 if it is dropped.
std::vector<int> attribute_map(Relation root, Relation partition);

class Partitions {
public:
    // A table that is not partitioned is its own leaf. What it prepares lives in the current memory
    // context.
    explicit Partitions(Relation root);

    const std::deque<pg::OpenRelation>& leaves() const { return leaves_; }
    std::vector<Oid> oids() const;

    // Locks them all as an INSERT would those that get rows, unless it would have to wait.
    bool lock() const;

    // Gives each of the rows from `begin` the place of its leaf, or -1 if it has none. Takes a
    // column for each attribute of the root. Raises PostgreSQL's errors.
    void route(std::span<const generate::Datums> columns, std::size_t begin, std::size_t end,
               int* leaves);

private:
    struct Level {
        pg::OpenRelation table;
        PartitionRouter router;
        std::vector<int> attributes;
        std::vector<int> children = {};  // a leaf's place, or the complement of a level's
        std::vector<generate::Datums> columns = {};
        std::vector<std::uint32_t> rows = {};
    };

    std::deque<Level> levels_;  // each after its parent
    std::deque<pg::OpenRelation> leaves_;
};

}  // namespace quarry::populate
