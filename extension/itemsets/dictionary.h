// The distinct values of a column, numbered from 0 in the order that they come.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "extension/pg/memory.h"
#include "kernels/itemsets/baskets.h"

namespace quarry::itemsets {

// A type's own equality and order, under a column's collation: those of GROUP BY and ORDER BY.
class ValueType {
public:
    // Throws if the type has no equality. `column` is for that message.
    ValueType(Oid type, Oid collation, std::string_view column);

    Oid oid() const { return oid_; }
    Oid collation() const { return collation_; }
    int length() const { return length_; }
    bool by_value() const { return by_value_; }
    char alignment() const { return alignment_; }

    bool hashable() const { return OidIsValid(hash_.fn_oid); }
    Oid less_operator() const { return less_operator_; }  // InvalidOid if it has no order

    // These take values that are not toasted, though they may have a short header.
    std::uint32_t hash(Datum value) const {
        if (mask_ == 0) return hash_slowly(value);
        return static_cast<std::uint32_t>((value & mask_) * 0x9e3779b97f4a7c15 >> 32);
    }
    bool equal(Datum a, Datum b) const {
        return mask_ != 0 ? ((a ^ b) & mask_) == 0 : equal_slowly(a, b);
    }
    bool less(Datum a, Datum b) const;

    // In the current memory context.
    Datum untoasted(Datum value) const { return length_ == -1 ? untoasted_varlena(value) : value; }
    Datum copy(Datum value) const;
    std::string_view as_text(Datum value) const;

private:
    static Datum untoasted_varlena(Datum value);
    std::string_view bytes(Datum value) const;
    std::uint32_t hash_slowly(Datum value) const;
    bool equal_slowly(Datum a, Datum b) const;

    Oid oid_;
    Oid collation_;
    bool bitwise_;  // values are equal only if their bytes are
    // The bits of a Datum that decide, if it is bitwise and by value. Functions differ in what they
    // leave in the others.
    Datum mask_ = 0;
    int length_;
    bool by_value_;
    char alignment_;
    Oid less_operator_;
    mutable FmgrInfo hash_{};  // each function may keep a cache in its own
    mutable FmgrInfo equal_{};
    mutable FmgrInfo compare_{};
};

// Throws when it would outgrow maintenance_work_mem.
class Dictionary {
public:
    struct Entry {
        Datum value;                    // the first of those that are equal
        std::uint32_t baskets = 0;      // that have it
        std::uint32_t last_basket = 0;  // counting from 1
    };

    Dictionary(const ValueType& type, std::string column);

    const ValueType& type() const { return type_; }
    std::span<Entry> entries() { return entries_; }

    // The value must not be toasted.
    Code code_of(Datum value) {
        if (slots_.empty()) return code_in_order(value);
        const std::uint32_t hash = type_.hash(value);
        for (std::size_t at = hash >> shift_;; at = (at + 1) & (slots_.size() - 1)) {
            const Slot slot = slots_[at];
            if (slot.code == kFree) return add_at(at, hash, value);
            if (slot.hash == hash && type_.equal(entries_[slot.code].value, value)) {
                return slot.code;
            }
        }
    }

private:
    static constexpr Code kFree = UINT32_MAX;

    struct Slot {
        std::uint32_t hash = 0;
        Code code = kFree;
    };
    struct Less {
        const ValueType* type;
        bool operator()(Datum a, Datum b) const { return type->less(a, b); }
    };

    Code add(Datum value);
    Code add_at(std::size_t slot, std::uint32_t hash, Datum value);
    Code code_in_order(Datum value);

    ValueType type_;
    std::string column_;
    pg::Scratch memory_;
    MemoryContext values_;
    std::vector<Entry> entries_;
    unsigned shift_ = 19;
    std::vector<Slot> slots_;              // at most half full; none if the type has no hash
    std::map<Datum, Code, Less> ordered_;  // in their stead
};

}  // namespace quarry::itemsets
