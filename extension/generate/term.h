// The meaning of an expression: a register, and what its values stand for.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "extension/generate/syntax.h"
#include "kernels/generate/builder.h"

extern "C" {
#include <datatype/timestamp.h>
}

namespace quarry::generate {

class Evaluator;

// A date is whole days, and the four after it whole microseconds, counted as PostgreSQL does.
enum class Type : std::uint8_t {
    null,
    literal,  // quoted constants, whose type depends on their use
    boolean,
    number,
    date,
    timestamp,
    timestamptz,
    time,
    interval,
    datum,  // of any type, as SQL made it
    text,
    uuid,
    bytes,
    vector,
    array
};

inline constexpr std::int64_t kDay = 86'400'000'000;

inline bool is_moment(Type type) { return type >= Type::date && type <= Type::timestamptz; }
inline bool is_temporal(Type type) { return type >= Type::date && type <= Type::interval; }

// Of a base type; text for any that has no arithmetic here.
Type type_of(Oid type);
// Of a boolean or temporal type; text for any other.
Oid oid_of(Type type);

// "a date", for messages.
const char* described(Type type);

// In microseconds; nothing if it has months, or too many days.
std::optional<std::int64_t> fixed_length(const Interval& interval);

Error mismatch(std::string message, std::string hint = {});

struct Term {
    Type type;
    Register value;  // which of the literals; the length of an array

    std::shared_ptr<const std::vector<std::string>> literals = nullptr;
    Type meant = Type::literal;  // what the literals are, if they came from a column

    std::shared_ptr<const std::vector<Term>> elements = nullptr;

    // What is known of a whole number, inclusive.
    struct Range {
        std::int64_t low;
        std::int64_t high;
    };
    std::optional<Range> range = std::nullopt;

    // From uniform(), whose column must not round a value up to `high`.
    struct Bounds {
        Register low;
        Register high;
    };
    std::optional<Bounds> half_open = std::nullopt;

    // Of a date or a timestamp: it may be infinity, in the form that PostgreSQL gives that.
    bool endless = false;

    // The base type that SQL sees: of Datums, of a column, or of a constant's cast.
    Oid oid = InvalidOid;
    std::int32_t modifier = -1;

    Rounding rounding() const { return half_open ? Rounding::down : Rounding::nearest; }
};

// The rules of typing, conversion and arithmetic, for the expression of one column.
class Terms {
public:
    // The column's type decides what a quoted date or time is.
    Terms(Builder& builder, Evaluator& evaluator, Type column)
        : builder_(builder), evaluator_(evaluator), column_(column) {}

    Builder& builder() const { return builder_; }
    Evaluator& evaluator() const { return evaluator_; }
    Type column() const { return column_; }

    Term constant(const Expression& constant) const;
    Term whole(std::int64_t x) const;

    // Gives literals the type that they look like, and NULL that of a number. Numbers and times
    // leave their Datums.
    Term settled(const Term& term) const;
    Term as(const Term& term, Type type) const;
    // Brings all to one type and kind. If all are literals, they stay so.
    void unify(std::span<Term> terms) const;

    Term operate(char symbol, const Term& left, const Term& right) const;

    Term join(const Term& left, const Term& right) const;  // by ||
    // Whether it is a quoted interval that only SQL can calculate with.
    bool has_months(const Term& term) const;

private:
    Term number(const std::string& text) const;
    Term read(const std::string& text, Type type, std::int32_t modifier = -1) const;
    Type guess(const std::string& text) const;
    Term as_moment(const Term& term, Type type) const;
    Register shift_zone(Register moment, Op direction) const;
    Term shift(Op op, const Term& start, const Term& step) const;
    Term remainder(const Term& left, const Term& right) const;
    bool needs_sql(char symbol, const Term& left, const Term& right) const;
    Term calculate(Op op, const Term& a, const Term& b) const;

    Builder& builder_;
    Evaluator& evaluator_;
    Type column_;
};

// By the type's own input function.
Datum read_literal(const std::string& text, Oid type, std::int32_t modifier);

}  // namespace quarry::generate
