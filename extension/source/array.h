// The elements of an array of any type, in however many dimensions.
#pragma once

#include "extension/pg/function.h"

extern "C" {
#include <utils/array.h>
#include <utils/lsyscache.h>
}

namespace quarry::source {

// They are in the current memory context.
struct ArrayElements {
    ArrayType* array = nullptr;  // detoasted
    Datum* values = nullptr;
    bool* nulls = nullptr;
    int count = 0;

    explicit ArrayElements(Datum stored) {
        pg::guard([&] {
            array = DatumGetArrayTypeP(stored);
            int16 length = 0;
            bool by_value = false;
            char alignment = 0;
            get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &alignment);
            deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, alignment, &values,
                              &nulls, &count);
        });
    }

    // Calls visit(pg::Value).
    template <typename Visit>
    void for_each(const Visit& visit) const {
        for (int i = 0; i < count; ++i) {
            pg::check_interrupts();
            visit(nulls[i] ? std::nullopt : pg::Value(values[i]));
        }
    }
};

}  // namespace quarry::source
