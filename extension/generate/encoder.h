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
    bool has_nulls(std::size_t rows) const {
        return nulls != nullptr && std::memchr(nulls, 1, rows) != nullptr;
    }
    Datums from(std::size_t row) const {
        return {values + row, nulls == nullptr ? nullptr : nulls + row};
    }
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
