#include "extension/itemsets/items.h"

extern "C" {
#include <catalog/pg_proc.h>
#include <catalog/pg_type.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/typcache.h>
}

namespace quarry::itemsets {
namespace {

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
      bitwise_(is_bitwise(oid_, collation)),
      storage_(pg::Storage::of(oid_)) {
    const TypeCacheEntry* entry =
        pg::call(lookup_type_cache, oid_,
                 TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC | TYPECACHE_LT_OPR | TYPECACHE_CMP_PROC);
    alignment_ = entry->typalign;
    less_operator_ = entry->lt_opr;
    pg::guard([&, hash = entry->hash_proc, compare = entry->cmp_proc, equal = entry->eq_opr] {
        if (OidIsValid(hash)) fmgr_info(hash, &hash_);
        if (OidIsValid(compare)) fmgr_info(compare, &compare_);
        if (OidIsValid(equal)) fmgr_info(get_opcode(equal), &equal_);
    });
    if (OidIsValid(equal_.fn_oid) && (OidIsValid(hash_.fn_oid) || OidIsValid(less_operator_)))
        return;
    throw Error(sqlstate::undefined_function,
                {concat("could not identify an equality operator for type ",
                        pg::call(format_type_be, type)),
                 concat("The values of ", column, " must be compared."),
                 "Cast them, for instance to text, in a view."});
}

bool ValueType::parallel_safe() const {
    return std::ranges::all_of(
        std::array{hash_.fn_oid, equal_.fn_oid, compare_.fn_oid}, [](Oid own) {
            return !OidIsValid(own) || pg::call(func_parallel, own) == PROPARALLEL_SAFE;
        });
}

std::uint32_t ValueType::hash(Datum value) const {
    return DatumGetUInt32(pg::call(FunctionCall1Coll, &hash_, collation_, value));
}

bool ValueType::equal(Datum a, Datum b) const {
    if (bitwise_) return storage_.bytes_of(a) == storage_.bytes_of(b);
    return DatumGetBool(pg::call(FunctionCall2Coll, &equal_, collation_, a, b));
}

bool ValueType::less(Datum a, Datum b) const {
    return DatumGetInt32(pg::call(FunctionCall2Coll, &compare_, collation_, a, b)) < 0;
}

Items::Items(const ValueType& type, std::string column)
    : type_(type), column_(std::move(column)), values_(type.oid()), ordered_(Less{&type_}) {
    const pg::Scratch::Use use(memory_);
    copies_ = CurrentMemoryContext;
}

void Items::enter(Code code) {
    constexpr std::size_t kNodeBytes = 64;
    constexpr std::size_t kMaxEntries = std::size_t{1} << 30;
    const std::size_t bytes = entries_.capacity() * sizeof(Entry) + values_.memory_bytes() +
                              (ordered_.size() + hashed_.size()) * kNodeBytes +
                              MemoryContextMemAllocated(copies_, false);
    if (bytes > maintenance_work_mem * kKiB || entries_.size() == kMaxEntries) {
        throw Error(sqlstate::configuration_limit_exceeded,
                    {concat(column_, " has too many distinct values"),
                     concat("The first ", entries_.size(), " fill maintenance_work_mem."),
                     "Check that it is the column that you meant, or raise maintenance_work_mem."});
    }
    entries_.push_back({type_.bitwise() ? code : first_equal(code)});
}

Code Items::first_equal(Code code) {
    MemoryContext outer = MemoryContextSwitchTo(copies_);
    const Datum own = value(code);
    MemoryContextSwitchTo(outer);
    if (OidIsValid(type_.less_operator())) return ordered_.emplace(own, code).first->second;
    const std::uint32_t hash = type_.hash(own);
    for (auto [other, end] = hashed_.equal_range(hash); other != end; ++other) {
        if (type_.equal(other->second.first, own)) return other->second.second;
    }
    hashed_.emplace(hash, std::pair(own, code));
    return code;
}

void Items::save(protocol::Writer& out) const { values_.save(out.put_array<Entry>(entries_)); }

std::vector<Code> Items::combine(protocol::Message& saved) {
    const auto theirs = saved.get_array<Entry>();
    std::vector<Code> codes;
    values_.load(saved, [&](Datum value) {
        const Code code = code_of(value);
        entries_[code].baskets += theirs[codes.size()].baskets;
        codes.push_back(code);
    });
    return codes;
}

}  // namespace quarry::itemsets
