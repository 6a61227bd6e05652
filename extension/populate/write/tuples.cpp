#include "extension/populate/write/tuples.h"

extern "C" {
#include <access/heaptoast.h>
}

namespace quarry::populate {
namespace {

using generate::Datums;

// So many tuples stay in the first-level cache while their columns are filled.
constexpr std::size_t kRunRows = 128;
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

TupleBuilder::TupleBuilder(TupleDesc layout, Stamp stamp, std::size_t most_rows)
    : layout_(layout),
      stamp_(stamp),
      nulls_header_bytes_(MAXALIGN(SizeofHeapTupleHeader + BITMAPLEN(layout->natts))),
      plain_bytes_(kPlainHeader),
      rows_(most_rows) {
    for (int i = 0; i < layout->natts; ++i) {
        const FormData_pg_attribute& column = *TupleDescAttr(layout, i);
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
    stamp_.put_on(header);
    if (!has_nulls) return;
    header->t_infomask |= HEAP_HASNULL;
    bits8* bits = header->t_bits;
    for (std::size_t i = 0; i < count; i += 8)
        *bits++ = static_cast<bits8>(count - i >= 8 ? 0xff : (1 << (count - i)) - 1);
}

void TupleBuilder::add_plain(std::span<const Datums> columns, std::span<HeapWriter* const> heaps) {
    alignas(MAXIMUM_ALIGNOF) std::array<char, kPlainHeader> header{};
    start(reinterpret_cast<HeapTupleHeader>(header.data()), false);
    std::array<char*, kRunRows> room;
    for (std::size_t done = 0; done < heaps.size(); done += room.size()) {
        const std::span tuples(room.data(), std::min(room.size(), heaps.size() - done));
        for (std::size_t i = 0; i < tuples.size(); ++i) {
            tuples[i] = heaps[done + i]->reserve(plain_bytes_);
            std::memcpy(tuples[i], header.data(), kPlainHeader);
        }
        for (std::size_t column = 0; column < columns.size(); ++column) {
            with_store(attributes_[column].bytes, [&](auto store) {
                const std::size_t offset = attributes_[column].plain_offset;
                const Datum* value = columns[column].values + done;
                for (char* tuple : tuples) store(tuple + offset, *value++);
            });
        }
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

HeapTuple TupleBuilder::whole_tuple(std::span<const Datums> columns, std::size_t row) const {
    CHECK_FOR_INTERRUPTS();
    auto* values = static_cast<Datum*>(palloc(columns.size() * (sizeof(Datum) + sizeof(bool))));
    auto* nulls = reinterpret_cast<bool*>(values + columns.size());
    for (std::size_t i = 0; i < columns.size(); ++i) {
        nulls[i] = columns[i].is_null(row);
        values[i] = nulls[i] ? 0 : columns[i].values[row];
    }
    return heap_form_tuple(layout_, values, nulls);
}

// Rows get their places first, and are then filled in runs.
bool TupleBuilder::add(std::span<const Datums> columns, std::span<HeapWriter* const> heaps,
                       bool may_toast) {
    const std::size_t rows = heaps.size();
    if (plain_bytes_ > 0 &&
        std::ranges::none_of(columns, [&](Datums column) { return column.has_nulls(rows); })) {
        add_plain(columns, heaps);
        return true;
    }
    std::fill_n(rows_.begin(), rows, Row{});
    for (std::size_t i = 0; i < columns.size(); ++i) measure(attributes_[i], columns[i], rows);
    std::size_t filled = 0;
    for (std::size_t i = 0; i < rows; ++i) {
        Row& row = rows_[i];
        const std::size_t header_bytes = row.has_nulls ? nulls_header_bytes_ : kPlainHeader;
        const std::size_t bytes = header_bytes + row.bytes;
        const bool toasted = row.external || bytes > TOAST_TUPLE_THRESHOLD;
        if (toasted && !may_toast) return false;
        if (toasted || i - filled == kRunRows) fill(columns, std::exchange(filled, i), i);
        if (toasted) {
            heaps[i]->add_large(whole_tuple(columns, filled++));
            continue;
        }
        row.header = reinterpret_cast<HeapTupleHeader>(heaps[i]->reserve(bytes));
        row.bytes = header_bytes;
        start(row.header, row.has_nulls);
    }
    fill(columns, filled, rows);
    return true;
}

}  // namespace quarry::populate
