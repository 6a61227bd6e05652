// Turns one column of a block into Datums.
#pragma once

#include <vector>

#include "extension/generate/cast.h"
#include "kernels/generate/machine.h"

namespace quarry::generate {

struct Datums {
    const Datum* values = nullptr;
    const bool* nulls = nullptr;  // null if there are none

    bool is_null(std::size_t row) const { return nulls != nullptr && nulls[row]; }
    NullableDatum at(std::size_t row) const { return {values[row], is_null(row)}; }
    pg::Value value(std::size_t row) const {
        return is_null(row) ? std::nullopt : pg::Value(values[row]);
    }
    bool has_nulls(std::size_t rows) const {
        return nulls != nullptr && std::memchr(nulls, 1, rows) != nullptr;
    }
    Datums from(std::size_t row) const {
        return {values + row, nulls == nullptr ? nullptr : nulls + row};
    }
};

// Some columns of a block while they are filled, in the current memory context.
class NewColumns {
public:
    NewColumns(std::size_t columns, std::size_t rows)
        : columns_(columns),
          rows_(rows),
          values_(static_cast<Datum*>(pg::call(palloc, columns * rows * sizeof(Datum)))),
          nulls_(static_cast<bool*>(pg::call(palloc, columns * rows))) {}

    void set(std::size_t column, std::size_t row, NullableDatum value) {
        const std::size_t place = column * rows_ + row;
        values_[place] = value.value;
        nulls_[place] = value.isnull;
    }

    std::vector<Datums> columns() const {
        std::vector<Datums> all(columns_);
        for (std::size_t i = 0; i < columns_; ++i)
            all[i] = {values_ + i * rows_, nulls_ + i * rows_};
        return all;
    }

private:
    std::size_t columns_;
    std::size_t rows_;
    Datum* values_;
    bool* nulls_;
};

class Encoder {
public:
    // Adds the registers that it will read to `outputs`. What it prepares lives in the current
    // memory context. Throws if there is no cast to the column's type.
    Encoder(const Stored& stored, const std::optional<ColumnType>& column,
            std::vector<Register>& outputs);

    Oid type() const { return type_; }

    // The Datums live in the current memory context, in the block or in this object.
    Datums encode(const Outputs& block, std::size_t rows);

private:
    void prepare_cast(const ColumnType& column);
    Datums encode_own(const Outputs& block, std::size_t rows);
    void encode_bytes(const Values& values, std::size_t rows);
    void encode_arrays(const Outputs& block, const Values& lengths, std::size_t rows);
    Datums cast(Datums own, std::size_t rows);

    template <typename Make>
    void each(const Values& values, std::size_t rows, const Make& make);

    Type form_;
    Oid own_type_;
    std::int32_t modifier_;
    Oid type_;
    std::size_t output_;
    std::vector<Datum> literals_;
    std::vector<Encoder> elements_;

    Cast cast_;

    std::vector<Datum> datums_;
};

}  // namespace quarry::generate
