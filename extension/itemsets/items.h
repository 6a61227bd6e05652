// The items of some baskets, told apart by their type's equality.
#pragma once

#include <map>
#include <unordered_map>

#include "extension/pg/distinct.h"
#include "kernels/itemsets/baskets.h"

namespace quarry::itemsets {

// A type's own equality and order, under a column's collation: those of GROUP BY and ORDER BY.
class ValueType {
public:
    // Throws if the type has no equality. `column` is for that message.
    ValueType(Oid type, Oid collation, std::string_view column);

    Oid oid() const { return oid_; }
    Oid collation() const { return collation_; }
    pg::Storage storage() const { return storage_; }
    char alignment() const { return alignment_; }

    bool bitwise() const { return bitwise_; }  // values are equal only if their bytes are
    bool parallel_safe() const;
    Oid less_operator() const { return less_operator_; }  // InvalidOid if it has no order

    std::uint32_t hash(Datum value) const;
    bool equal(Datum a, Datum b) const;
    bool less(Datum a, Datum b) const;

private:
    Oid oid_;
    Oid collation_;
    bool bitwise_;
    pg::Storage storage_;
    char alignment_;
    Oid less_operator_;
    mutable FmgrInfo hash_{};  // each function may keep a cache in its own
    mutable FmgrInfo equal_{};
    mutable FmgrInfo compare_{};
};

// Each distinct value has a code. Of those that are equal, as 2 and 2.0 are, the first stands for
// all. Throws when it would outgrow maintenance_work_mem.
class Items {
public:
    struct Entry {
        Code item;                      // the code that stands for this one
        std::uint32_t baskets = 0;      // that have it
        std::uint32_t last_basket = 0;  // counting from 1
    };

    Items(const ValueType& type, std::string column);

    const ValueType& type() const { return type_; }
    std::span<Entry> entries() { return entries_; }
    // In the current memory context.
    Datum value(Code code) const { return values_.value(code); }

    Code code_of(Datum value) {
        const Code code = values_.add(value);
        if (code == entries_.size()) enter(code);
        return type_.bitwise() ? code : entries_[code].item;
    }

    // The second adds a worker's items and counts to these, and returns the code here of each.
    void save(protocol::Writer& out) const;
    std::vector<Code> combine(protocol::Message& saved);

private:
    struct Less {
        const ValueType* type;
        bool operator()(Datum a, Datum b) const { return type->less(a, b); }
    };

    void enter(Code code);
    Code first_equal(Code code);

    ValueType type_;
    std::string column_;
    pg::DistinctValues values_;
    std::vector<Entry> entries_;

    // Unless the type is bitwise: its values in their order or, if it has none, by their hashes.
    pg::Scratch memory_;
    MemoryContext copies_;
    std::map<Datum, Code, Less> ordered_;
    std::unordered_multimap<std::uint32_t, std::pair<Datum, Code>> hashed_;
};

}  // namespace quarry::itemsets
