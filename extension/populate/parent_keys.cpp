#include "extension/populate/parent_keys.h"

#include <numeric>

extern "C" {
#include <catalog/pg_collation_d.h>
#include <catalog/pg_type_d.h>
#include <executor/executor.h>
#include <utils/datum.h>
#include <utils/tuplesort.h>
#include <utils/typcache.h>
}

namespace quarry::populate {
namespace {

constexpr std::size_t kWriteBytes = 64 * kKiB;

// A record's place has its offset above its length, both in eights of bytes. That allows 32 MB for
// one, and 32 TB for all.
constexpr int kLengthBits = 22;

}  // namespace

void ParentKeys::Bytes::append(std::span<const std::byte> record) {
    const std::size_t needed = held_.size() + record.size();
    const bool held = size() == held_.size() && needed <= memory;
    if (held && needed > held_.capacity()) held_.reserve(std::min(memory, 2 * needed));
    std::vector<std::byte>& to = held ? held_ : waiting_;
    to.insert(to.end(), record.begin(), record.end());
    if (waiting_.size() >= kWriteBytes) flush();
}

void ParentKeys::Bytes::flush() {
    if (!waiting_.empty()) file_.append(waiting_);
    waiting_.clear();
}

const std::byte* ParentKeys::Bytes::at(std::uint64_t offset, std::size_t bytes) const {
    if (offset < held_.size()) return &held_[offset];
    auto* copy = static_cast<std::byte*>(palloc(bytes));
    file_.read(offset - held_.size(), {copy, bytes});
    return copy;
}

ParentKeys::ParentKeys(const Request& request)
    : key_columns_(request.source.places.size()), repeats_(request.repeats) {
    describe_columns(request);
    describe_attributes(request);
    if (!find_consecutive(request)) sort(request);
    if (request.source.given == 0) largest_group_ = size_;
}

// Any order serves that has the column's equality. That of bytes is quick, and alike on all
// servers.
void ParentKeys::describe_columns(const Request& request) {
    const ForeignKey& key = *request.source.key;
    const pg::OpenRelation parent(key.parent);
    for (const std::size_t place : request.source.places) {
        const pg::Column named = pg::named_column(parent.get(), key.parent_columns[place]);
        const FormData_pg_attribute& attribute = *TupleDescAttr(parent->rd_att, named.number - 1);
        Column column{named.name,
                      {named.type, attribute.atttypmod},
                      InvalidOid,
                      attribute.attcollation,
                      attribute.attlen,
                      attribute.attbyval,
                      {}};
        column.less = pg::call(lookup_type_cache, column.type.base, TYPECACHE_LT_OPR)->lt_opr;
        if (column.less == InvalidOid) {
            throw Error(
                sqlstate::undefined_function,
                {concat("the keys of ", pg::name_of(parent.get()), " have no default order"), "",
                 concat("Name generators for the columns of ", pg::quoted(key.name), ".")});
        }
        if (column.collation != InvalidOid &&
            pg::call(get_collation_isdeterministic, column.collation))
            column.collation = C_COLLATION_OID;
        columns_.push_back(std::move(column));
    }
    for (Column& column : columns_) {
        column.order.ssup_cxt = CurrentMemoryContext;
        column.order.ssup_collation = column.collation;
        pg::call(PrepareSortSupportFromOrderingOp, column.less, &column.order);
    }
}

void ParentKeys::describe_attributes(const Request& request) {
    if (request.attributes.empty()) return;
    if (key_columns_ + request.attributes.size() >= INDEX_MAX_KEYS) {
        throw Error(sqlstate::program_limit_exceeded,
                    {concat("at most ", INDEX_MAX_KEYS - 1, " columns can be read through ",
                            pg::quoted(request.source.key->name), ", its own included")});
    }
    std::vector<Attribute> all = request.attributes;
    all.push_back({"", {INT8OID, -1}});
    for (const auto& [name, type] : all)
        columns_.push_back({name,
                            type,
                            InvalidOid,
                            InvalidOid,
                            pg::call(get_typlen, type.base),
                            pg::call(get_typbyval, type.base),
                            {}});
}

std::string ParentKeys::query(const Request& request) const {
    std::string text =
        "SELECT " +
        pg::joined(named_columns(),
                   [](const Column& column) { return pg::identifier(column.name); }) +
        pg::rows_of(request.source.key->parent);
    if (!request.source.one_to_one && !request.source.per) return text;
    const auto name = [&](std::size_t column) {
        return pg::identifier(request.child.columns[column].name);
    };
    return text + " EXCEPT SELECT " + pg::joined(request.source.columns(), name) +
           pg::rows_of(request.child.oid());
}

void ParentKeys::each_precomputed(const Request& request, const pg::Receive& receive) const {
    std::vector<std::string> names(named_columns().size());
    std::ranges::transform(named_columns(), names.begin(), &Column::name);
    if (request.precomputed) request.precomputed(names, receive);
}

// The whole of a declared key is unique, so its values are consecutive if there are as many as
// their range has.
bool ParentKeys::find_consecutive(const Request& request) {
    if (request.source.key->columns.size() > 1 || columns_.size() > 1 ||
        !pg::is_integer(columns_[0].type.base) || request.source.key->constraint == InvalidOid ||
        request.except != nullptr)
        return false;
    Span all{INT64_MAX, INT64_MIN};
    std::int64_t count = 0;
    const auto add = [&](Datum least, Datum greatest, std::int64_t more) {
        all = {std::min<std::int64_t>(all.low, DatumGetInt64(least)),
               std::max<std::int64_t>(all.high, DatumGetInt64(greatest))};
        count += more;
    };
    if (request.existing) {
        pg::run_query("SELECT pg_catalog.min(k), pg_catalog.max(k), pg_catalog.count(k) FROM (" +
                          query(request) + ") keys (k)",
                      [&](std::span<const pg::Value> row) {
                          if (row[0])
                              add(row[0].value_or(0), row[1].value_or(0),
                                  DatumGetInt64(row[2].value_or(0)));
                      });
    }
    if (count > 0 && all.size() != count) return false;
    each_precomputed(request, [&](std::span<const pg::Value> row) {
        if (row[0]) add(row[0].value_or(0), row[0].value_or(0), 1);
    });
    if (count > 0 && all.size() != count) return false;
    first_ = all.low;
    size_ = count;
    largest_group_ = std::min<std::uint64_t>(size_, 1);
    return true;
}

void ParentKeys::sort(const Request& request) {
    const int count = static_cast<int>(columns_.size());
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    TupleTableSlot* in = nullptr;
    std::array<TupleTableSlot*, 2> out{};
    Tuplesortstate* sorter = pg::guard([&] {
        TupleDesc layout = CreateTemplateTupleDesc(count);
        std::array<AttrNumber, INDEX_MAX_KEYS> numbers{};
        std::array<Oid, INDEX_MAX_KEYS> less{};
        std::array<Oid, INDEX_MAX_KEYS> collations{};
        std::array<bool, INDEX_MAX_KEYS> nulls_first{};
        for (int i = 0; i < count; ++i) {
            numbers[i] = static_cast<AttrNumber>(i + 1);
            less[i] = columns_[i].less;
            collations[i] = columns_[i].collation;
            TupleDescInitEntry(layout, numbers[i], nullptr, columns_[i].type.base, -1, 0);
        }
        in = MakeSingleTupleTableSlot(layout, &TTSOpsVirtual);
        for (TupleTableSlot*& slot : out)
            slot = MakeSingleTupleTableSlot(layout, &TTSOpsMinimalTuple);
        return tuplesort_begin_heap(layout, static_cast<int>(key_columns_), numbers.data(),
                                    less.data(), collations.data(), nulls_first.data(),
                                    maintenance_work_mem / 2, nullptr, TUPLESORT_NONE);
    });
    const pg::Receive put = [&](std::span<const pg::Value> row) {
        if (!std::ranges::all_of(row.first(key_columns_), &pg::Value::has_value)) return;
        pg::guard([&] {
            ExecClearTuple(in);
            std::ranges::transform(row, in->tts_values,
                                   [](pg::Value value) { return value.value_or(0); });
            if (request.except != nullptr &&
                !request.except->find({in->tts_values, key_columns_}).empty())
                return;
            Datum nulls = 0;
            for (std::size_t i = 0; i < row.size(); ++i)
                nulls |= Datum{in->tts_isnull[i] = !row[i]} << i;
            if (row.size() < columns_.size()) in->tts_values[row.size()] = nulls;
            in->tts_isnull[count - 1] = false;
            tuplesort_puttupleslot(sorter, ExecStoreVirtualTuple(in));
        });
    };
    if (request.existing) pg::run_query(query(request), put);
    each_precomputed(request, put);

    if (std::ranges::all_of(columns_, [](const Column& column) { return column.bytes > 0; })) {
        for (const Column& column : columns_) fixed_ += MAXALIGN(column.bytes);
    }
    places_.memory = fixed_ > 0 ? 0 : request.memory / 4;
    records_.memory = request.memory - places_.memory;
    pg::guard([&] {
        tuplesort_performsort(sorter);
        auto& [next, last] = out;
        for (std::uint64_t group = 0; tuplesort_gettupleslot(sorter, true, true, next, nullptr);) {
            CHECK_FOR_INTERRUPTS();
            slot_getallattrs(next);
            const std::span<const Datum> values(next->tts_values, key_columns_);
            if (size_ > 0 && !repeats_ && compare(last->tts_values, values) == 0) continue;
            const bool same_group =
                size_ > 0 && compare(last->tts_values, values.first(request.source.given)) == 0;
            group = same_group ? group + 1 : 1;
            largest_group_ = std::max(largest_group_, group);
            pack(next->tts_values);
            std::swap(next, last);
        }
        tuplesort_end(sorter);
    });
    records_.flush();
    places_.flush();
    if (size_ == 0 || key_columns_ > 1 || !pg::is_integer(columns_[0].type.base) ||
        largest_group_ > 1)
        return;
    std::array<std::array<Datum, INDEX_MAX_KEYS>, 2> ends{};
    pg::guard([&] {
        unpack(0, ends[0].data());
        unpack(size_ - 1, ends[1].data());
    });
    if (Span{DatumGetInt64(ends[0][0]), DatumGetInt64(ends[1][0])}.size() == size_)
        first_ = DatumGetInt64(ends[0][0]);
}

// Each value starts on a multiple of eight bytes. A NULL is zeros, or empty.
void ParentKeys::pack(const Datum* values) {
    record_.clear();
    for (const Column& column : columns_) {
        const Datum given = *values++;
        if (!column.by_value && given == 0) {
            const std::size_t at = record_.size();
            record_.resize(at + MAXALIGN(column.bytes > 0 ? column.bytes : VARHDRSZ));
            if (column.bytes < 0) SET_VARSIZE(&record_[at], VARHDRSZ);
            continue;
        }
        const Datum value = column.bytes == -1 ? PointerGetDatum(PG_DETOAST_DATUM(given)) : given;
        const std::size_t bytes =
            column.by_value ? sizeof value : datumGetSize(value, false, column.bytes);
        const std::size_t at = record_.size();
        record_.resize(at + MAXALIGN(bytes));
        std::memcpy(&record_[at], column.by_value ? &value : reinterpret_cast<const void*>(value),
                    bytes);
        if (value != given) pfree(DatumGetPointer(value));
    }
    if (record_.size() / MAXIMUM_ALIGNOF >> kLengthBits != 0)
        throw Error(sqlstate::program_limit_exceeded,
                    {"the values that are read from one row may take 32 MB"});
    if (fixed_ == 0) {
        const std::uint64_t packed =
            records_.size() / MAXIMUM_ALIGNOF << kLengthBits | record_.size() / MAXIMUM_ALIGNOF;
        places_.append(std::as_bytes(std::span(&packed, 1)));
    }
    records_.append(record_);
    ++size_;
}

void ParentKeys::unpack(std::uint64_t number, Datum* values) const {
    std::uint64_t offset = number * fixed_;
    std::size_t bytes = fixed_;
    if (fixed_ == 0) {
        std::uint64_t packed = 0;
        std::memcpy(&packed, places_.at(number * sizeof packed, sizeof packed), sizeof packed);
        offset = (packed >> kLengthBits) * MAXIMUM_ALIGNOF;
        bytes = (packed & ((1 << kLengthBits) - 1)) * MAXIMUM_ALIGNOF;
    }
    const std::byte* at = records_.at(offset, bytes);
    for (const Column& column : columns_) {
        Datum& value = *values++;
        value = PointerGetDatum(at);
        if (column.by_value) std::memcpy(&value, at, sizeof value);
        at += MAXALIGN(column.bytes > 0 ? column.bytes : datumGetSize(value, false, column.bytes));
    }
}

void ParentKeys::read_attributes(std::uint64_t number, std::span<NullableDatum> values) const {
    std::array<Datum, INDEX_MAX_KEYS> all;
    unpack(number, all.data());
    for (std::size_t i = key_columns_; NullableDatum & value : values) {
        value = {all[i], (all[columns_.size() - 1] >> i & 1) != 0};
        ++i;
    }
}

int ParentKeys::compare(const Datum* a, std::span<const Datum> prefix) const {
    for (std::size_t i = 0; i < prefix.size(); ++i) {
        if (const int sign = ApplySortComparator(a[i], false, prefix[i], false, &columns_[i].order))
            return sign;
    }
    return 0;
}

ParentKeys::Range ParentKeys::find(std::span<const Datum> prefix) const {
    if (prefix.empty()) return {0, size_};
    if (first_) {
        const __int128_t number = __int128_t{DatumGetInt64(prefix[0])} - *first_;
        const auto bounded = [&](__int128_t x) {
            return static_cast<std::uint64_t>(std::clamp<__int128_t>(x, 0, size_));
        };
        return {bounded(number), bounded(number + 1)};
    }
    const auto first_with = [&](int least_sign, Range within) {
        std::array<Datum, INDEX_MAX_KEYS> key;
        while (within.begin < within.end) {
            const std::uint64_t middle = std::midpoint(within.begin, within.end);
            unpack(middle, key.data());
            if (compare(key.data(), prefix) >= least_sign) {
                within.end = middle;
            } else {
                within.begin = middle + 1;
            }
        }
        return within.begin;
    };
    const std::uint64_t begin = first_with(0, {0, size_});
    const std::uint64_t most = prefix.size() == key_columns_ && !repeats_ ? 1 : largest_group_;
    return {begin, first_with(1, {begin, std::min(size_, begin + most)})};
}

}  // namespace quarry::populate
