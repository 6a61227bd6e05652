#include "extension/populate/tuples.h"

extern "C" {
#include <access/heaptoast.h>
}

namespace quarry::populate {
namespace {

using generate::Datums;

constexpr std::size_t kPlainHeader = MAXALIGN(SizeofHeapTupleHeader);

std::size_t aligned(std::size_t offset, std::size_t alignment) {
    return (offset + alignment - 1) & ~(alignment - 1);
}

// Calls body with a function that stores a Datum in so many bytes.
template <typename Body>
void with_store(int bytes, const Body& body) {
    const auto as = [&]<typename T>(T) {
        body([](char* out, Datum datum) {
            const auto value = static_cast<T>(datum);
            std::memcpy(out, &value, sizeof value);
        });
    };
    bytes == 8   ? as(std::uint64_t{})
    : bytes == 4 ? as(std::uint32_t{})
    : bytes == 2 ? as(std::uint16_t{})
                 : as(std::uint8_t{});
}

}  // namespace

TupleBuilder::TupleBuilder(Relation table, HeapWriter& heap, std::size_t most_rows)
    : table_(table),
      heap_(heap),
      nulls_header_bytes_(MAXALIGN(SizeofHeapTupleHeader + BITMAPLEN(table->rd_att->natts))),
      plain_bytes_(kPlainHeader),
      rows_(most_rows) {
    for (int i = 0; i < table->rd_att->natts; ++i) {
        const FormData_pg_attribute& column = *TupleDescAttr(table->rd_att, i);
        const std::size_t alignment = att_align_nominal(1, column.attalign);
        plain_bytes_ = aligned(plain_bytes_, alignment);
        attributes_.push_back({column.attlen, alignment, column.attbyval,
                               column.attstorage != TYPSTORAGE_PLAIN, plain_bytes_});
        plain_bytes_ += column.attlen;
    }
    if (!std::ranges::all_of(attributes_, &Attribute::by_value) || plain_bytes_ > MaxHeapTupleSize)
        plain_bytes_ = 0;
}

// With NULLs, every attribute is marked as present until fill() finds otherwise.
void TupleBuilder::start(HeapTupleHeader header, bool has_nulls) const {
    const std::size_t count = attributes_.size();
    HeapTupleHeaderSetNatts(header, count);
    header->t_hoff = static_cast<uint8>(has_nulls ? nulls_header_bytes_ : kPlainHeader);
    heap_.stamp(header);
    if (!has_nulls) return;
    header->t_infomask |= HEAP_HASNULL;
    bits8* bits = header->t_bits;
    for (std::size_t i = 0; i < count; i += 8)
        *bits++ = static_cast<bits8>(count - i >= 8 ? 0xff : (1 << (count - i)) - 1);
}

void TupleBuilder::add_plain(std::span<const Datums> columns, std::size_t rows) {
    alignas(MAXIMUM_ALIGNOF) std::array<char, kPlainHeader> header{};
    start(reinterpret_cast<HeapTupleHeader>(header.data()), false);
    for (std::size_t done = 0; done < rows;) {
        const HeapWriter::Room room = heap_.reserve(plain_bytes_, rows - done);
        for (std::size_t i = 0; i < room.count; ++i)
            std::memcpy(room.first - i * room.stride, header.data(), kPlainHeader);
        for (std::size_t column = 0; column < columns.size(); ++column) {
            with_store(attributes_[column].bytes, [&](auto store) {
                char* out = room.first + attributes_[column].plain_offset;
                const std::size_t stride = room.stride;
                for (const Datum value : std::span(columns[column].values + done, room.count)) {
                    store(out, value);
                    out -= stride;
                }
            });
        }
        done += room.count;
    }
}

void TupleBuilder::measure(Attribute attribute, Datums column, std::size_t rows) {
    for (std::size_t i = 0; Row & row : std::span(rows_).first(rows)) {
        const bool null = column.is_null(i);
        const char* value = null ? nullptr : DatumGetPointer(column.values[i]);
        ++i;
        if (null) {
            row.has_nulls = true;
        } else if (attribute.bytes > 0) {
            row.bytes = aligned(row.bytes, attribute.alignment) + attribute.bytes;
        } else if (attribute.packable && VARATT_CAN_MAKE_SHORT(value)) {
            row.bytes += VARATT_CONVERTED_SHORT_SIZE(value);
        } else {
            row.external |= VARATT_IS_EXTERNAL(value);
            row.bytes = aligned(row.bytes, VARATT_IS_SHORT(value) ? 1 : attribute.alignment) +
                        VARSIZE_ANY(value);
        }
    }
}

void TupleBuilder::fill(std::span<const Datums> columns, std::size_t begin, std::size_t end) {
    Row* const rows = rows_.data();
    for (std::size_t number = 0; number < columns.size(); ++number) {
        const Attribute attribute = attributes_[number];
        const Datums column = columns[number];
        const auto each = [&](const auto& put) {
            for (std::size_t i = begin; i < end; ++i) {
                if (column.is_null(i)) {
                    rows[i].header->t_bits[number / 8] &= ~(1 << number % 8);
                } else {
                    put(rows[i], column.values[i]);
                }
            }
        };
        const auto take = [](Row& row, std::size_t alignment, std::size_t bytes) {
            const std::size_t offset = aligned(row.bytes, alignment);
            row.bytes = offset + bytes;
            return reinterpret_cast<char*>(row.header) + offset;
        };
        if (attribute.by_value) {
            with_store(attribute.bytes, [&](auto store) {
                each([&](Row& row, Datum value) {
                    store(take(row, attribute.alignment, attribute.bytes), value);
                });
            });
            continue;
        }
        each([&](Row& row, Datum datum) {
            const char* value = DatumGetPointer(datum);
            if (attribute.bytes > 0) {
                std::memcpy(take(row, attribute.alignment, attribute.bytes), value,
                            attribute.bytes);
                return;
            }
            row.header->t_infomask |= HEAP_HASVARWIDTH;
            if (attribute.packable && VARATT_CAN_MAKE_SHORT(value)) {
                const std::size_t bytes = VARATT_CONVERTED_SHORT_SIZE(value);
                char* out = take(row, 1, bytes);
                SET_VARSIZE_SHORT(out, bytes);
                std::memmove(out + 1, VARDATA(value), bytes - 1);  // GCC makes memcpy a slow "rep"
            } else {
                const std::size_t bytes = VARSIZE_ANY(value);
                std::memcpy(take(row, VARATT_IS_SHORT(value) ? 1 : attribute.alignment, bytes),
                            value, bytes);
            }
        });
    }
}

void TupleBuilder::add_toasted(std::span<const Datums> columns, std::size_t row) {
    CHECK_FOR_INTERRUPTS();
    auto* values = static_cast<Datum*>(palloc(columns.size() * (sizeof(Datum) + sizeof(bool))));
    auto* nulls = reinterpret_cast<bool*>(values + columns.size());
    for (std::size_t i = 0; i < columns.size(); ++i) {
        nulls[i] = columns[i].is_null(row);
        values[i] = nulls[i] ? 0 : columns[i].values[row];
    }
    HeapTuple whole = heap_form_tuple(table_->rd_att, values, nulls);
    heap_.stamp(whole->t_data);
    const HeapTupleData* tuple = heap_toast_insert_or_update(table_, whole, nullptr, 0);
    if (MAXALIGN(tuple->t_len) > MaxHeapTupleSize) {
        ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
                errmsg("row is too big: size %zu, maximum size %zu", MAXALIGN(tuple->t_len),
                       MaxHeapTupleSize));
    }
    std::memcpy(heap_.reserve(tuple->t_len, 1).first, tuple->t_data, tuple->t_len);
}

// Rows get their places first, and are filled in runs: each before the pages can be written out.
void TupleBuilder::add(std::span<const Datums> columns, std::size_t rows) {
    if (plain_bytes_ > 0 &&
        std::ranges::none_of(columns, [&](Datums column) { return column.has_nulls(rows); })) {
        return add_plain(columns, rows);
    }
    std::fill_n(rows_.begin(), rows, Row{});
    for (std::size_t i = 0; i < columns.size(); ++i) measure(attributes_[i], columns[i], rows);
    std::size_t filled = 0;
    for (std::size_t i = 0; i < rows; ++i) {
        Row& row = rows_[i];
        const std::size_t header_bytes = row.has_nulls ? nulls_header_bytes_ : kPlainHeader;
        const std::size_t bytes = header_bytes + row.bytes;
        const bool toasted = row.external || bytes > TOAST_TUPLE_THRESHOLD;
        if (toasted || heap_.must_write_before(bytes)) fill(columns, std::exchange(filled, i), i);
        if (toasted) {
            add_toasted(columns, filled++);
            continue;
        }
        row.header = reinterpret_cast<HeapTupleHeader>(heap_.reserve(bytes, 1).first);
        row.bytes = header_bytes;
        start(row.header, row.has_nulls);
    }
    fill(columns, filled, rows);
}

}  // namespace quarry::populate
