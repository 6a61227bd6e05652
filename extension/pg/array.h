// The elements of an array of any type, in however many dimensions.
#pragma once

#include "extension/pg/function.h"

extern "C" {
#include <catalog/pg_type_d.h>
#include <utils/array.h>
#include <utils/lsyscache.h>
}

namespace quarry::pg {

// They are in the current memory context.
struct ArrayElements {
    ArrayType* array = nullptr;  // detoasted
    Datum* values = nullptr;
    bool* nulls = nullptr;
    int count = 0;

    explicit ArrayElements(Datum stored) {
        guard([&] {
            array = DatumGetArrayTypeP(stored);
            int16 length = 0;
            bool by_value = false;
            char alignment = 0;
            get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &alignment);
            deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, alignment, &values,
                              &nulls, &count);
        });
    }

    // Calls visit(Value).
    template <typename Visit>
    void for_each(const Visit& visit) const {
        for (int i = 0; i < count; ++i) {
            check_interrupts();
            visit(nulls[i] ? std::nullopt : Value(values[i]));
        }
    }
};

// The elements of an argument, which must not be NULL.
inline std::span<const Datum> required_elements(const ArrayElements& elements,
                                                const char* argument) {
    if (std::count(elements.nulls, elements.nulls + elements.count, true) > 0)
        throw Error(sqlstate::null_value_not_allowed,
                    {concat(argument, " must not contain a NULL")});
    return {elements.values, static_cast<std::size_t>(elements.count)};
}

// Likewise, of a name[] or a text[].
inline std::vector<std::string> strings_in(Datum array, const char* argument) {
    const ArrayElements elements(array);
    std::vector<std::string> strings;
    for (const Datum value : required_elements(elements, argument)) {
        check_interrupts();
        strings.emplace_back(ARR_ELEMTYPE(elements.array) == NAMEOID ? NameStr(*DatumGetName(value))
                                                                     : detoasted_bytes(value));
    }
    return strings;
}

}  // namespace quarry::pg
