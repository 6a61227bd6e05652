#include "extension/itemsets/dictionary.h"

extern "C" {
#include <access/transam.h>
#include <catalog/pg_type.h>
#include <parser/parse_coerce.h>
#include <utils/builtins.h>
#include <utils/datum.h>
#include <utils/lsyscache.h>
#include <utils/typcache.h>
}

namespace quarry::itemsets {
namespace {

varlena* as_varlena(Datum value) { return reinterpret_cast<varlena*>(DatumGetPointer(value)); }

bool is_bitwise(Oid type, Oid collation) {
    switch (type) {
        case INT2OID:
        case INT4OID:
        case INT8OID:
        case DATEOID:
        case UUIDOID:
        case BYTEAOID:
            return true;
        case TEXTOID:
        case VARCHAROID:
            return OidIsValid(collation) && pg::call(get_collation_isdeterministic, collation);
        default:
            return pg::call(type_is_enum, type);
    }
}

}  // namespace

ValueType::ValueType(Oid type, Oid collation, std::string_view column)
    : oid_(pg::call(getBaseType, type)),
      collation_(collation),
      bitwise_(is_bitwise(oid_, collation)) {
    const TypeCacheEntry* entry =
        pg::call(lookup_type_cache, oid_,
                 TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC | TYPECACHE_LT_OPR | TYPECACHE_CMP_PROC);
    length_ = entry->typlen;
    by_value_ = entry->typbyval;
    if (bitwise_ && by_value_) mask_ = ~Datum{0} >> 8 * (sizeof(Datum) - length_);
    alignment_ = entry->typalign;
    less_operator_ = entry->lt_opr;
    pg::guard([&, hash = entry->hash_proc, compare = entry->cmp_proc, equal = entry->eq_opr] {
        if (OidIsValid(hash)) fmgr_info(hash, &hash_);
        if (OidIsValid(compare)) fmgr_info(compare, &compare_);
        if (OidIsValid(equal)) fmgr_info(get_opcode(equal), &equal_);
    });
    if (OidIsValid(equal_.fn_oid) && (hashable() || OidIsValid(less_operator_))) return;
    throw Error(sqlstate::undefined_function,
                {concat("could not identify an equality operator for type ",
                        pg::call(format_type_be, type)),
                 concat("The values of ", column, " must be compared."),
                 "Cast them, for instance to text, in a view."});
}

std::string_view ValueType::bytes(Datum value) const {
    if (length_ > 0) return {DatumGetPointer(value), static_cast<std::size_t>(length_)};
    return {VARDATA_ANY(as_varlena(value)), VARSIZE_ANY_EXHDR(as_varlena(value))};
}

// A type's hash may be no more than its low bits, and the table goes by the high ones.
std::uint32_t ValueType::hash_slowly(Datum value) const {
    if (bitwise_) return static_cast<std::uint32_t>(std::hash<std::string_view>()(bytes(value)));
    return DatumGetUInt32(pg::call(FunctionCall1Coll, &hash_, collation_, value)) * 0x9e3779b1;
}

bool ValueType::equal_slowly(Datum a, Datum b) const {
    if (bitwise_) return bytes(a) == bytes(b);
    return DatumGetBool(pg::call(FunctionCall2Coll, &equal_, collation_, a, b));
}

bool ValueType::less(Datum a, Datum b) const {
    return DatumGetInt32(pg::call(FunctionCall2Coll, &compare_, collation_, a, b)) < 0;
}

Datum ValueType::untoasted_varlena(Datum value) {
    if (!VARATT_IS_COMPRESSED(as_varlena(value)) && !VARATT_IS_EXTERNAL(as_varlena(value))) {
        return value;
    }
    return PointerGetDatum(pg::call(pg_detoast_datum_packed, as_varlena(value)));
}

Datum ValueType::copy(Datum value) const {
    return by_value_ ? value : pg::call(datumCopy, value, false, length_);
}

// As `value::text` has it, which for a few of the server's own types is not their output.
std::string_view ValueType::as_text(Datum value) const {
    return pg::guard([&] {
        Oid function = InvalidOid;
        if (find_coercion_pathway(TEXTOID, oid_, COERCION_EXPLICIT, &function) ==
                COERCION_PATH_FUNC &&
            function < FirstNormalObjectId) {
            return TextDatumGetCString(OidFunctionCall1Coll(function, collation_, value));
        }
        bool is_varlena = false;
        getTypeOutputInfo(oid_, &function, &is_varlena);
        return OidOutputFunctionCall(function, value);
    });
}

Dictionary::Dictionary(const ValueType& type, std::string column)
    : type_(type), column_(std::move(column)), ordered_(Less{&type_}) {
    if (type_.hashable()) slots_.resize(std::size_t{1} << (32 - shift_));
    const pg::Scratch::Use use(memory_);
    values_ = CurrentMemoryContext;
}

Code Dictionary::add(Datum value) {
    constexpr std::size_t kMapNodeBytes = 64;
    constexpr std::size_t kMaxEntries = std::size_t{1} << 30;
    const std::size_t bytes = entries_.capacity() * sizeof(Entry) + slots_.size() * sizeof(Slot) +
                              ordered_.size() * kMapNodeBytes +
                              MemoryContextMemAllocated(values_, false);
    if (bytes > maintenance_work_mem * kKiB || entries_.size() == kMaxEntries) {
        throw Error(sqlstate::configuration_limit_exceeded,
                    {concat(column_, " has too many distinct values"),
                     concat("The first ", entries_.size(), " fill maintenance_work_mem."),
                     "Check that it is the column that you meant, or raise maintenance_work_mem."});
    }
    MemoryContext outer = MemoryContextSwitchTo(values_);
    const Datum copy = type_.copy(value);
    MemoryContextSwitchTo(outer);
    entries_.push_back({copy});
    return static_cast<Code>(entries_.size() - 1);
}

Code Dictionary::add_at(std::size_t slot, std::uint32_t hash, Datum value) {
    const Code code = add(value);
    slots_[slot] = {hash, code};
    if (2 * entries_.size() <= slots_.size()) return code;
    --shift_;
    for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (old.code == kFree) continue;
        pg::check_interrupts();
        std::size_t at = old.hash >> shift_;
        while (slots_[at].code != kFree) at = (at + 1) & (slots_.size() - 1);
        slots_[at] = old;
    }
    return code;
}

Code Dictionary::code_in_order(Datum value) {
    if (const auto found = ordered_.find(value); found != ordered_.end()) return found->second;
    const Code code = add(value);
    ordered_.emplace(entries_[code].value, code);
    return code;
}

}  // namespace quarry::itemsets
