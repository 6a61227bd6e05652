// What the entry points share in talking to PostgreSQL.
#pragma once

#include <vector>

#include "extension/cognitive/values.h"
#include "extension/pg/excerpt.h"
#include "extension/pg/query.h"
#include "extension/pg/vectors.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::cognitive {

// The elements of an array, as read(reader, element) makes them.
template <typename Read>
auto elements_of(Datum array, Oid type, const char* name, const Read& read) {
    ValueReader reader(type, false);
    std::vector<decltype(read(reader, array))> all;
    reader.for_each(array, [&](pg::Value element) {
        if (!element)
            throw Error(sqlstate::null_value_not_allowed, {concat(name, " must not contain NULL")});
        all.push_back(read(reader, *element));
    });
    return all;
}

inline std::optional<std::vector<std::string>> next_texts(pg::Call& call, Oid type,
                                                          const char* name) {
    const pg::Value array = call.next();
    if (!array) return std::nullopt;
    return elements_of(*array, type, name, [](ValueReader& reader, Datum element) {
        return std::string(reader.text(element));
    });
}

inline Datum null(pg::Call& call) {
    call.info()->isnull = true;
    return 0;
}

inline Datum array_of(Vector vector) {
    const pg::NewArray array = pg::new_real_array(vector.size());
    copy_to(vector, array.elements.data());
    return array.datum;
}

// Up to a dozen, in double quotes.
inline std::string some_of(std::span<const std::string> names) {
    constexpr std::size_t kMax = 12;
    std::string list;
    for (const std::string& name : names.first(std::min(names.size(), kMax))) {
        list += concat(list.empty() ? "\"" : ", \"", pg::clipped(name), '"');
    }
    return names.size() > kMax ? concat(list, " and ", names.size() - kMax, " more") : list;
}

}  // namespace quarry::cognitive
