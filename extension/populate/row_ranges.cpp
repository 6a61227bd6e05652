#include "extension/populate/row_ranges.h"

extern "C" {
#include <partitioning/partbounds.h>
#include <partitioning/partdesc.h>
#include <storage/lmgr.h>
#include <utils/datum.h>
#include <utils/lsyscache.h>
#include <utils/partcache.h>
}

namespace quarry::populate {

RowRanges::RowRanges(const Job& job)
    : job_(job), whole_{job.range(), {}}, steady_(job.target.columns.size()) {
    whole_.serial_bounds.resize(steady_.size());
    const std::vector<const TargetColumn*> supplied = job.target.supplied();
    generate::TableRequest request = request_for(job.target, job.range(), job.seed);
    // Only a serial that fills its column, with a constant start and step, asks this.
    request.serial_bound = [&](std::size_t i, const generate::SerialQuestion& serial) {
        const TargetColumn& column = *supplied[i];
        const std::size_t position = &column - job.target.columns.data();
        // A time starts again at midnight, and value() has no other column to read.
        const generate::Expression expression = column.expression();
        steady_[position] = generate::type_of(column.type.base) == serial.type &&
                            serial.type != generate::Type::time && is_call(expression, "serial") &&
                            names_in(expression).empty();
        if (!job.first_row)
            whole_.serial_bounds[position] =
                job.sequences->serial_bound(job.target, column, serial).key;
        return whole_.serial_bounds[position];
    };
    request.pick = [](std::size_t, const generate::Pick&, generate::Builder& builder) {
        return builder.add({generate::Op::row});
    };
    generate::check(request);
}

Datum RowRanges::value(std::size_t column, std::int64_t row) const {
    const TargetColumn& own = job_.target.columns[column];
    MemoryContext outer = CurrentMemoryContext;
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    generate::Table table(
        {.columns = {{own.name, own.type, own.text}},
         .range = {1, row},
         .seed = job_.seed,
         .job = nullptr,
         .serial_bound = [&](auto...) { return whole_.serial_bounds[column]; },
         .whole = whole_.range,
         .row_count = [&](const auto& name) { return job_.target.row_count(name); }});
    table.next();
    const Datum value = table.columns()[0].values[0];
    return pg::guard([&] {
        MemoryContextSwitchTo(outer);
        return datumCopy(value, get_typbyval(own.type.oid), get_typlen(own.type.oid));
    });
}

bool RowRanges::knows_keys(std::int64_t rows) const {
    return std::ranges::all_of(job_.target.all_columns(), [&](std::size_t i) {
        const TargetColumn& column = job_.target.columns[i];
        if (!column.supplied() || !column.is_numbered()) return true;
        const Sequence sequence(column.sequence, Sequence::Access::read);
        const std::int64_t first = job_.range().first;
        return steady_[i] && column.is_integer() &&
               sequence.is_in_range(DatumGetInt64(value(i, first))) &&
               sequence.is_in_range(DatumGetInt64(value(i, first + (rows - 1))));
    });
}

// A steady column's least and greatest values are in the first row and the last.
bool RowRanges::take_keys(generate::RowRange rows) const {
    const std::vector<const TargetColumn*> supplied = job_.target.supplied();
    std::vector<std::array<Datum, 2>> ends(supplied.size());
    std::vector<generate::Datums> columns;
    for (std::size_t i = 0; i < supplied.size(); ++i) {
        const std::size_t position = supplied[i] - job_.target.columns.data();
        if (supplied[i]->is_numbered())
            ends[i] = {value(position, rows.first), value(position, rows.first + (rows.rows - 1))};
        columns.push_back({ends[i].data()});
    }
    job_.sequences->observe(job_.target, columns, 2);
    return !job_.sequences->claim(columns, 2);
}

std::optional<std::size_t> RowRanges::steady_key(Relation table) const {
    const PartitionKeyData& key = *pg::call(RelationGetPartitionKey, table);
    if (key.strategy != PARTITION_STRATEGY_RANGE || key.partnatts != 1 || key.partattrs[0] == 0)
        return std::nullopt;
    const std::size_t column = job_.target.position(
        pg::call(get_attname, RelationGetRelid(table), key.partattrs[0], false));
    return steady_[column] ? std::optional(column) : std::nullopt;
}

// The rows between two bounds are adjacent, so a binary search finds the last of them.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the partitions
void RowRanges::split(Oid oid, generate::RowRange rows, std::vector<TableRange>& found) const {
    pg::call(check_stack_depth);
    if (oid == InvalidOid) return found.push_back({rows, InvalidOid});
    pg::call(LockRelationOid, oid, RowExclusiveLock);
    const pg::OpenRelation table(oid);
    if (table->rd_rel->relkind != RELKIND_PARTITIONED_TABLE) return found.push_back({rows, oid});
    const std::optional<std::size_t> column = steady_key(table.get());
    // Both stay as they are while the table is open.
    const PartitionKeyData* key = pg::call(RelationGetPartitionKey, table.get());
    const PartitionDescData* partitions = pg::call(RelationGetPartitionDesc, table.get(), true);
    if (!column || partitions->nparts == 0) return found.push_back({rows, InvalidOid});

    const pg::Scratch memory;
    const auto bounds_below = [&](std::int64_t offset) {
        pg::check_interrupts();
        const pg::Scratch::Use use(memory);
        Datum own = value(*column, rows.first + offset);
        bool equal = false;
        return 1 + pg::call(partition_range_datum_bsearch, key->partsupfunc, key->partcollation,
                            partitions->boundinfo, 1, &own, &equal);
    };
    for (std::int64_t begin = 0, end = 0; begin < rows.rows; begin = end) {
        const int below = bounds_below(begin);
        end = rows.rows;
        for (std::int64_t last = begin; end - last > 1;) {
            const std::int64_t middle = last + (end - last) / 2;
            (bounds_below(middle) == below ? last : end) = middle;
        }
        int index = partitions->boundinfo->indexes[below];
        if (index < 0) index = partitions->boundinfo->default_index;
        split(index < 0 ? InvalidOid : partitions->oids[index], {end - begin, rows.first + begin},
              found);
    }
}

std::vector<TableRange> RowRanges::ranges() const {
    std::vector<TableRange> found;
    split(job_.target.oid(), whole_.range, found);
    return found;
}

}  // namespace quarry::populate
