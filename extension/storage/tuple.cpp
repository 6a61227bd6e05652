#include "extension/storage/tuple.h"

#include "extension/pg/payload.h"
#include "extension/pg/vectors.h"
#include "extension/storage/catalog.h"
#include "extension/storage/pages.h"
#include "extension/storage/tensor_datum.h"
#include "kernels/tensor/corpus.h"

namespace quarry::index {

Vector read_value(Relation index, Datum value) {
    if (holds_pgvectors(index)) return pg::read_pgvector(index->rd_opcintype[0], value);
    if (!holds_tensors(index)) return pg::real_vector(value);
    if (tensor::is_tensor_type(index->rd_opcintype[0]))
        return tensor::as_row(tensor::view_of(value));
    throw Error(sqlstate::feature_not_supported, {"a quarry index takes only operator classes for "
                                                  "real[], quarry.tensor, vector and halfvec"});
}

Tuple make_tuple(const TupleSource& source) {
    Tuple tuple{source.tid, {}, {}, holds_tensors(source.index)};
    if (source.nulls[0]) return tuple;
    try {
        tuple.value = read_value(source.index, source.values[0]);
        for (int i = 1; i < source.index->rd_att->natts; ++i) {
            const FormData_pg_attribute& column = *TupleDescAttr(source.index->rd_att, i);
            pg::append_payload(tuple.payload, {column.attlen, column.attbyval},
                               source.nulls[i] ? std::nullopt : pg::Value(source.values[i]));
        }
    } catch (Error& error) {
        error.set_detail(pg::describe_row(source.table, source.tid));
        throw;
    }
    return tuple;
}

// A row that is newer than the first page may be of a later length.
void verify_dimensions(Relation index) {
    PageReader pages(index);
    const Meta meta = pages.meta();
    for (SegmentRef ref = kFirstSegment; ref.number < meta.segments; ref = pages.next(ref)) {
        const Segment segment = pages.segment(ref);
        if (segment.list == kCentroids) continue;
        for (const Entry& entry : pages.entries(segment, 0, segment.slots)) {
            if (entry.state != SlotState::value || entry.stamp > meta.version) continue;
            if (entry.value_bytes == meta.dimensions * sizeof(float)) return;
            throw damaged(index, "its rows lack the dimensions that its first page gives");
        }
    }
}

void throw_wrong_length(const TupleSource& source, std::size_t length, std::uint32_t dimensions,
                        const char* hint) {
    const Error mismatch = pg::length_mismatch(
        "vector", length, concat("the index ", pg::name_of(source.index)), dimensions);
    throw Error(mismatch.sqlstate(),
                {mismatch.what(), pg::describe_row(source.table, source.tid), hint});
}

bool tile_has_room(const Segment& segment, const Tuple& tuple) {
    return tuple.value.empty() || segment.rows < tile_rows(tuple.dimensions());
}

bool can_append(const Segment& segment, const Tuple& tuple) {
    return segment.slots < segment.capacity &&
           segment.data_bytes + tuple.space() <= segment.data_limit &&
           (segment.slots == 0 || segment.data_limit <= kSegmentDataBytes) &&
           tile_has_room(segment, tuple);
}

void count(const Tuple& tuple, Meta& meta, Segment& segment) {
    if (tuple.value.empty()) {
        ++meta.nulls;
        ++segment.nulls;
        return;
    }
    ++meta.rows;
    ++segment.rows;
    meta.dimensions = tuple.dimensions();
    if (const double length = meta.format == kPgvectorFormat ? norm(tuple.value) : 0; length > 0) {
        meta.shortest = meta.longest == 0 ? length : std::min(meta.shortest, length);
        meta.longest = std::max(meta.longest, length);
    }
    if (!tuple.ragged) return;
    meta.ragged_bytes += tuple.value.size_bytes();
    if (is_oversized(tuple.value.size_bytes())) ++meta.oversized;
}

}  // namespace quarry::index
