#include "extension/generate/encoder.h"

#include "extension/generate/numeric.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <datatype/timestamp.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::generate {
namespace {

template <typename T>
T* allocate(std::size_t count) {
    return static_cast<T*>(pg::call(palloc, count * sizeof(T)));
}

}  // namespace

Encoder::Encoder(const Stored& stored, const std::optional<ColumnType>& column,
                 std::vector<Register>& outputs)
    : form_(stored.term.type),
      own_type_(stored.type),
      modifier_(stored.modifier),
      type_(column ? column->oid : stored.type),
      output_(outputs.size()),
      literals_(stored.literals) {
    outputs.push_back(stored.term.value);
    for (const Stored& element : stored.elements)
        elements_.emplace_back(element, std::nullopt, outputs);
    if (column) prepare_cast(*column);
}

void Encoder::prepare_cast(const ColumnType& column) {
    const std::optional<Cast> cast = Cast::find(own_type_, modifier_, column);
    if (!cast) {
        const bool lacks_array = column.element() && form_ < Type::vector;
        throw mismatch(
            concat(form_ == Type::datum ? pg::call(format_type_be, own_type_) : described(form_),
                   " cannot be stored as ", pg::call(format_type_be, column.oid)),
            lacks_array ? "Write array_of(element, min, max)." : "");
    }
    cast_ = *cast;
}

template <typename Make>
void Encoder::each(const Values& values, std::size_t rows, const Make& make) {
    for (std::size_t i = 0; i < rows; ++i) datums_[i] = values.is_null(i) ? 0 : make(i);
}

void Encoder::encode_bytes(const Values& values, std::size_t rows) {
    if (own_type_ == UUIDOID) {
        return each(values, rows, [&](std::size_t i) { return PointerGetDatum(values.start(i)); });
    }
    if (form_ == Type::vector) {
        return each(values, rows, [&](std::size_t i) {
            const std::string_view bytes = values.bytes(i);
            const pg::NewArray array = pg::new_real_array(bytes.size() / sizeof(float));
            std::memcpy(array.elements.data(), bytes.data(), bytes.size());
            return array.datum;
        });
    }
    static_assert(Values::kLengthBytes == VARHDRSZ);
    char* next = allocate<char>(rows * values.width);
    each(values, rows, [&](std::size_t i) {
        const std::string_view bytes = values.bytes(i);
        char* const text = std::exchange(next, next + INTALIGN(VARHDRSZ + bytes.size()));
        SET_VARSIZE(text, VARHDRSZ + bytes.size());
        copy_to(bytes, text + VARHDRSZ);
        return PointerGetDatum(text);
    });
}

void Encoder::encode_arrays(const Outputs& block, const Values& lengths, std::size_t rows) {
    std::vector<Datums> places;
    places.reserve(elements_.size());
    for (Encoder& element : elements_) places.push_back(element.encode(block, rows));
    auto* values = allocate<Datum>(places.size());
    auto* nulls = allocate<bool>(places.size());
    const Oid type = pg::call(get_element_type, own_type_);
    int16 bytes = 0;
    bool by_value = false;
    char alignment = 0;
    pg::call(get_typlenbyvalalign, type, &bytes, &by_value, &alignment);
    each(lengths, rows, [&](std::size_t i) {
        int length = static_cast<int>(lengths.as<std::int64_t>()[i]);
        int first = 1;
        for (int place = 0; place < length; ++place) {
            values[place] = places[place].values[i];
            nulls[place] = places[place].is_null(i);
        }
        return PointerGetDatum(pg::call(construct_md_array, values, nulls, 1, &length, &first, type,
                                        bytes, by_value, alignment));
    });
}

Datums Encoder::encode_own(const Outputs& block, std::size_t rows) {
    const Values values = block[output_];
    const std::int64_t* wholes = values.as<std::int64_t>();
    datums_.resize(rows);
    if (form_ == Type::literal) {
        each(values, rows, [&](std::size_t i) { return literals_[wholes[i]]; });
    } else if (form_ == Type::array) {
        encode_arrays(block, values, rows);
    } else if (form_ >= Type::text) {
        encode_bytes(values, rows);
    } else if (form_ == Type::interval) {
        auto* intervals = allocate<Interval>(rows);
        each(values, rows, [&](std::size_t i) {
            intervals[i] = {wholes[i] % kDay, static_cast<int32>(wholes[i] / kDay), 0};
            return PointerGetDatum(&intervals[i]);
        });
    } else if (form_ == Type::number && own_type_ == NUMERICOID) {
        auto* numerics = allocate<NumericImage>(rows);
        const auto digits = ColumnType(own_type_, modifier_).digits();
        each(values, rows, [&](std::size_t i) {
            const Decimal& x = values.as<Decimal>()[i];
            return numerics[i].write(x, digits ? digits->scale : x.scale);
        });
    } else if (form_ == Type::number && own_type_ == FLOAT4OID) {
        each(values, rows, [&](std::size_t i) {
            return Float4GetDatum(static_cast<float>(values.as<double>()[i]));
        });
    } else {
        // The rest are passed by value, with the bits that they have.
        return {values.as<Datum>(), values.nulls};
    }
    return {datums_.data(), values.nulls};
}

Datums Encoder::cast(Datums own, std::size_t rows) {
    bool* nulls = allocate<bool>(rows);
    pg::guard([&] {
        for (std::size_t i = 0; i < rows; ++i) {
            CHECK_FOR_INTERRUPTS();
            const NullableDatum result = cast_(own.at(i));
            datums_[i] = result.value;
            nulls[i] = result.isnull;
        }
    });
    return {datums_.data(), std::find(nulls, nulls + rows, true) == nulls + rows ? nullptr : nulls};
}

Datums Encoder::encode(const Outputs& block, std::size_t rows) {
    const Datums own = encode_own(block, rows);
    return cast_.changes_nothing() ? own : cast(own, rows);
}

}  // namespace quarry::generate
