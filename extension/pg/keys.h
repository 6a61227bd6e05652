// Keys on their way from a column to a function's result.
#pragma once

#include "extension/pg/relation.h"

struct ExprContext;
struct ExprState;

namespace quarry::pg {

// smallint, integer, bigint, or a domain over one of them.
bool is_integer(Oid type);

// Converts as an assignment to a column of the result's type would.
class KeyCast {
public:
    KeyCast(const Column& key, Oid result_type);
    KeyCast(const KeyCast&) = delete;
    KeyCast& operator=(const KeyCast&) = delete;
    ~KeyCast();

    // Allocates in the current memory context.
    Value operator()(Value key) const { return expression_ == nullptr ? key : converted(key); }

private:
    Value converted(Value key) const;

    ExprState* expression_ = nullptr;  // null when nothing needs to be done
    ExprContext* context_ = nullptr;
};

// Compares keys of two columns by the equality of their types. NULL equals nothing.
class KeyEquality {
public:
    KeyEquality(const Column& left, const Column& right);

    bool operator()(Value left, Value right);

private:
    FmgrInfo equal_{};
    Oid collation_ = InvalidOid;
};

// The key of a function that returns bigint, and the scalar call that serves any other key.
struct BatchForm {
    const char* function;
    const char* scalar_call;
};
Column integer_key(Relation relation, const ColumnArgument& given, const BatchForm& form);

}  // namespace quarry::pg
