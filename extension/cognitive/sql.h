// What the entry points share in talking to PostgreSQL.
#pragma once

#include "extension/pg/excerpt.h"
#include "extension/pg/query.h"
#include "extension/pg/vectors.h"
#include "extension/source/arguments.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::cognitive {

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
    const std::string list =
        pg::joined(names.first(std::min(names.size(), kMax)),
                   [](const std::string& name) { return concat('"', pg::clipped(name), '"'); });
    return names.size() > kMax ? concat(list, " and ", names.size() - kMax, " more") : list;
}

}  // namespace quarry::cognitive
