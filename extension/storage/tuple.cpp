#include "extension/storage/tuple.h"

#include "extension/pg/payload.h"
#include "extension/pg/vectors.h"
#include "extension/storage/catalog.h"
#include "extension/storage/pages.h"
#include "extension/storage/tensor_datum.h"
#include "kernels/search/codes.h"
#include "kernels/tensor/corpus.h"
#include "kernels/vector/halves.h"

namespace quarry::index {

void Tuple::encode(const Quantizer& quantizer) {
    code.resize(code_bytes(dimensions()));
    search::encode_rows(quantizer, value, reinterpret_cast<std::byte*>(code.data()));
}

void Tuple::append_to(ValueType type, std::string& values, std::string& heap) const {
    if (type == ValueType::float16) {
        values.resize(values.size() + value_bytes(type, dimensions()));
        to_halves(value, reinterpret_cast<std::byte*>(values.data() + values.size() -
                                                      value_bytes(type, dimensions())));
    } else {
        (ragged ? heap : values)
            .append(reinterpret_cast<const char*>(value.data()), value.size_bytes());
    }
    heap += payload;
}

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

// A segment that is newer than the first page may be of a later length.
void verify_dimensions(Relation index) {
    PageReader pages(index);
    const Meta meta = pages.meta();
    for (const Summary& summary : pages.directory(meta)) {
        if (summary.rows == 0) continue;
        const Segment segment = pages.segment(summary.block);
        if (segment.rows() == 0 || segment.dimensions == meta.dimensions ||
            pages.meta().version != meta.version)
            return;
        throw damaged(index, "its rows lack the dimensions that its first page gives");
    }
}

void throw_wrong_length(const TupleSource& source, std::size_t length, std::uint32_t dimensions,
                        const char* hint) {
    const Error mismatch = pg::length_mismatch(
        "vector", length, concat("the index ", pg::name_of(source.index)), dimensions);
    throw Error(mismatch.sqlstate(),
                {mismatch.what(), pg::describe_row(source.table, source.tid), hint});
}

void count(const Tuple& tuple, Meta& meta) {
    if (tuple.value.empty()) {
        ++meta.nulls;
        return;
    }
    ++meta.rows;
    ++meta.changed_rows;
    meta.dimensions = tuple.dimensions();
    if (tuple.ragged) {
        meta.ragged_bytes += tuple.value.size_bytes();
        if (is_oversized(tuple.value.size_bytes())) ++meta.oversized;
    } else if (const double length = norm(tuple.value); length > 0) {
        meta.shortest = meta.longest == 0 ? length : std::min(meta.shortest, length);
        meta.longest = std::max(meta.longest, length);
    }
}

void occupy(Segment& segment, std::uint32_t slot, const Tuple& tuple) {
    protocol::flip_mark(segment.occupied, slot);
    segment.slots = std::max(segment.slots, slot + 1);
    ++segment.filled;
    segment.heap_used += tuple.heap_bytes();
}

}  // namespace quarry::index
