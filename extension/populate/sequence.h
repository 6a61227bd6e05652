// A sequence that other sessions may be drawing from.
#pragma once

#include <optional>

#include "extension/pg/guard.h"

extern "C" {
#include <catalog/pg_sequence.h>
}

namespace quarry::populate {

class Sequence {
public:
    // Locks it as nextval does, or else as a reader.
    enum class Access : std::uint8_t { read, write };
    Sequence(Oid oid, Access access);

    const FormData_pg_sequence& options() const { return options_; }
    std::int64_t step() const { return options_.seqincrement; }
    bool descends() const { return step() < 0; }
    bool comes_before(__int128_t a, __int128_t b) const { return descends() ? a > b : a < b; }
    bool is_in_range(__int128_t key) const {
        return options_.seqmin <= key && key <= options_.seqmax;
    }

    // The first number that it has not issued, which lies past its end if it is exhausted.
    __int128_t next() const;

    // Issues all its numbers up to `key`, which must be in its range, unless it is past that
    // already. Returns what next() was. No nextval can come in between, as it could between a read
    // and a setval.
    __int128_t advance_past(std::int64_t key) const;

private:
    Oid oid_;
    FormData_pg_sequence options_{};
};

}  // namespace quarry::populate
