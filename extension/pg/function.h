// SQL functions: their arguments and their results.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>

#include "extension/pg/varlena.h"

// Defines the C function quarry_NAME, whose body takes a pg::Call named `call` and returns a Datum.
#define QUARRY_FUNCTION(name)                                          \
    static Datum name##_body(::quarry::pg::Call& call);                \
    extern "C" {                                                       \
    PGDLLEXPORT Datum quarry_##name(PG_FUNCTION_ARGS);                 \
    PG_FUNCTION_INFO_V1(quarry_##name);                                \
    Datum quarry_##name(PG_FUNCTION_ARGS) {                            \
        ::quarry::pg::Call call(fcinfo);                               \
        return ::quarry::pg::entry([&] { return name##_body(call); }); \
    }                                                                  \
    }                                                                  \
    static Datum name##_body([[maybe_unused]] ::quarry::pg::Call& call)

struct TupleDescData;
struct Tuplestorestate;

namespace quarry::pg {

using Value = std::optional<Datum>;  // nothing for NULL

// What an integer argument may be. `least` is not negative.
struct Within {
    int least;
    int most = INT32_MAX;
    const char* hint = "";  // for a value that is too large

    std::uint32_t check(const char* name, int value) const;
};

class Call {
public:
    explicit Call(FunctionCallInfo info) : info_(info) {}

    FunctionCallInfo info() const { return info_; }

    // For strict functions.
    Datum operator[](int position) const { return info_->args[position].value; }

    // These take the arguments one after another.
    Value next();
    Datum next_required(const char* name);
    std::optional<std::string> next_name();
    std::optional<std::string> next_text();
    std::uint32_t next_count(const char* name, const Within& range);
    // NULL is no limit, and so the most of the range.
    std::uint32_t next_limit(const char* name, const Within& range);
    Oid next_type();  // of a polymorphic argument, whose value does not matter

private:
    FunctionCallInfo info_;
    int position_ = 0;
};

class RowStore;

// The result of a function that returns a table. Past work_mem it spills.
class Rows {
public:
    explicit Rows(const Call& call);

    void add(std::initializer_list<Value> values);

    // In place of add(): has `add_part` add the rows of so many parts. A plan node of quarry's own
    // asks for one part at a time, after the function has returned. So it must own what it uses.
    using AddPart = std::function<void(std::size_t part, Rows& rows)>;
    void add_parts(std::size_t parts, AddPart add_part);

    void clear();

    // What the function then returns.
    static Datum done() { return 0; }

private:
    int columns_;
    // Rows go to `store_` if a plan node of quarry's own asks for one, and otherwise to `tuples_`.
    RowStore* store_;
    Tuplestorestate* tuples_ = nullptr;
    TupleDescData* description_ = nullptr;
};

inline Datum text_datum(std::string_view text) { return varlena_of(text); }
inline Datum bigint_datum(std::uint64_t value) { return Int64GetDatum(static_cast<int64>(value)); }

}  // namespace quarry::pg
