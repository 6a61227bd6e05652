// Tensors that lie in a TOAST table, where fetching one takes longer than comparing it.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "extension/pg/memory.h"
#include "extension/storage/tensor_datum.h"

extern "C" {
#include <access/detoast.h>
#include <access/table.h>
#include <access/tableam.h>
}

namespace quarry::tensor {

// Holds the last tensor that it was asked for, so a query that meets many rows is fetched once.
class Fetched {
public:
    using Key = std::pair<Oid, Oid>;  // the TOAST table, and the value in it

    Fetched() = default;
    Fetched(const Fetched&) = delete;
    Fetched& operator=(const Fetched&) = delete;
    ~Fetched() {
        Buffer& least = *std::ranges::min_element(spares_, {}, &Buffer::capacity);
        if (buffer_.capacity <= kMaxSpareBytes && buffer_.capacity > least.capacity) {
            least = std::move(buffer_);
        }
    }

    static bool suits(Datum datum) { return VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(datum)); }

    static Key key_of(Datum datum) {
        const varatt_external pointer = pointer_in(datum);
        return {pointer.va_toastrelid, pointer.va_valueid};
    }

    std::size_t capacity() const { return buffer_.capacity; }

    // Of any tensor. It lasts until the next call.
    View view(Datum datum) {
        if (!suits(datum)) return view_of(datum);
        if (key_ != key_of(datum)) {
            key_ = {};
            fetch(datum);
            key_ = key_of(datum);
        }
        return view_of(PointerGetDatum(buffer_.value.get()));
    }

private:
    struct Delete {
        void operator()(varlena* value) const { operator delete(value); }
    };
    struct Buffer {
        std::unique_ptr<varlena, Delete> value;
        std::size_t capacity;
    };

    // Freed memory of this size goes back to the system, and faulting it in again would double the
    // time of a statement that compares one pair. So the session keeps two buffers.
    static constexpr std::size_t kMaxSpareBytes = 4 * kMiB;
    static inline std::array<Buffer, 2> spares_{};

    static varatt_external pointer_in(Datum datum) {
        varatt_external pointer;
        VARATT_EXTERNAL_GET_POINTER(pointer, DatumGetPointer(datum));
        return pointer;
    }

    void reserve(std::size_t bytes) {
        for (Buffer& spare : spares_) {
            if (buffer_.capacity < bytes && spare.capacity >= bytes) std::swap(buffer_, spare);
        }
        if (buffer_.capacity >= bytes) return;
        buffer_.value.reset(static_cast<varlena*>(operator new(bytes)));
        buffer_.capacity = bytes;
    }

    void fetch(Datum datum) {
        const varatt_external pointer = pointer_in(datum);
        reserve(pointer.va_rawsize);
        varlena* value = buffer_.value.get();
        pg::guard([&] {
            if (VARATT_EXTERNAL_IS_COMPRESSED(pointer)) {
                memcpy(value, PG_DETOAST_DATUM(datum), pointer.va_rawsize);
                return;
            }
            const int32 bytes = pointer.va_rawsize - VARHDRSZ;
            SET_VARSIZE(value, pointer.va_rawsize);
            Relation table = table_open(pointer.va_toastrelid, AccessShareLock);
            table_relation_fetch_toast_slice(table, pointer.va_valueid, bytes, 0, bytes, value);
            table_close(table, AccessShareLock);
        });
    }

    Key key_;
    Buffer buffer_{};
};

}  // namespace quarry::tensor
