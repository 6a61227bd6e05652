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

// Takes and gives records as the Datums of their columns. Methods raise PostgreSQL's errors.
class ParentKeys::Sorter {
public:
    Sorter(std::span<const Column> columns, std::size_t key_columns) {
        const int count = static_cast<int>(columns.size());
        TupleDesc layout = CreateTemplateTupleDesc(count);
        std::array<AttrNumber, INDEX_MAX_KEYS> numbers{};
        std::array<Oid, INDEX_MAX_KEYS> less{};
        std::array<Oid, INDEX_MAX_KEYS> collations{};
        std::array<bool, INDEX_MAX_KEYS> nulls_first{};
        for (int i = 0; i < count; ++i) {
            numbers[i] = static_cast<AttrNumber>(i + 1);
            less[i] = columns[i].less;
            collations[i] = columns[i].collation;
            TupleDescInitEntry(layout, numbers[i], nullptr, columns[i].type.base, -1, 0);
        }
        in_ = MakeSingleTupleTableSlot(layout, &TTSOpsVirtual);
        out_ = MakeSingleTupleTableSlot(layout, &TTSOpsMinimalTuple);
        state_ = tuplesort_begin_heap(layout, static_cast<int>(key_columns), numbers.data(),
                                      less.data(), collations.data(), nulls_first.data(),
                                      maintenance_work_mem / 2, nullptr, TUPLESORT_NONE);
    }

    // A Datum of 0 is kept as a NULL, which takes no room.
    void put(const Datum* values, std::size_t key_columns) {
        ExecClearTuple(in_);
        for (int i = 0; i < in_->tts_tupleDescriptor->natts; ++i) {
            in_->tts_values[i] = values[i];
            in_->tts_isnull[i] = values[i] == 0 && i >= static_cast<int>(key_columns);
        }
        tuplesort_puttupleslot(state_, ExecStoreVirtualTuple(in_));
    }

    template <typename Visit>
    void each(const Visit& visit) {
        tuplesort_performsort(state_);
        while (tuplesort_gettupleslot(state_, true, false, out_, nullptr)) {
            CHECK_FOR_INTERRUPTS();
            slot_getallattrs(out_);
            visit(out_->tts_values);
        }
        ExecClearTuple(out_);
        tuplesort_end(state_);
    }

private:
    TupleTableSlot* in_;
    TupleTableSlot* out_;
    Tuplesortstate* state_;
};

// Sorts each short run of keys that share their first column, as the lines of one order do. That is
// often all the sorting that a composite key needs. It holds only values that are not pointers.
class ParentKeys::RunSorter {
public:
    using Record = std::array<Datum, INDEX_MAX_KEYS>;

    explicit RunSorter(const ParentKeys& keys) : keys_(keys) {}

    template <typename Visit>
    void put(const Record& record, const Visit& visit) {
        if (!applies_) return visit(record.data());
        if (size_ == kMaxRun || (size_ > 0 && records_[0][0] != record[0])) flush(visit);
        std::copy_n(record.begin(), keys_.columns_.size(), records_[size_].begin());
        order_[size_] = records_[size_].data();
        ++size_;
    }

    template <typename Visit>
    void flush(const Visit& visit) {
        const std::span run(order_.data(), std::exchange(size_, 0));
        std::ranges::sort(run, [&](const Datum* a, const Datum* b) {
            return keys_.compare(a, {b, keys_.key_columns_}) < 0;
        });
        std::ranges::for_each(run, visit);
    }

private:
    static constexpr std::size_t kMaxRun = 128;

    const ParentKeys& keys_;
    bool applies_ = keys_.key_columns_ > 1 && !keys_.repeats_ &&
                    std::ranges::all_of(keys_.columns_, &Column::by_value);
    std::vector<Record> records_ = std::vector<Record>(kMaxRun);
    std::array<const Datum*, kMaxRun> order_{};
    std::size_t size_ = 0;
};

ParentKeys::ParentKeys(const Request& request)
    : key_columns_(request.source.places.size()), repeats_(request.repeats) {
    describe_columns(request);
    describe_attributes(request);
    if (!find_consecutive(request)) collect(request);
    if (request.source.given == 0) largest_group_ = size_;
}

ParentKeys::ParentKeys(const Request& request, protocol::Message& saved)
    : key_columns_(request.source.places.size()), repeats_(request.repeats) {
    describe_columns(request);
    describe_attributes(request);
    start_records(0);
    size_ = saved.get<std::uint64_t>();
    largest_group_ = saved.get<std::uint64_t>();
    first_ = saved.get<std::optional<std::int64_t>>();
    records_.restore(saved);
    places_.restore(saved);
}

void ParentKeys::save(protocol::Writer& out) const {
    out.put(size_).put(largest_group_).put(first_);
    records_.save(out);
    places_.save(out);
}

// Any order serves that has the column's equality. That of bytes is quick, and alike on all
// servers.
void ParentKeys::describe_columns(const Request& request) {
    const ForeignKey& key = *request.source.key;
    const pg::OpenRelation parent(key.parent);
    for (const std::size_t place : request.source.places) {
        const FormData_pg_attribute& attribute =
            attribute_named(parent.get(), key.parent_columns[place]);
        Column column{NameStr(attribute.attname),
                      {attribute.atttypid, attribute.atttypmod},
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
    all.push_back({"", {INT4OID, -1}});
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

std::optional<Span> consecutive_keys(const std::string& query) {
    std::optional<Span> found = Span{INT64_MAX, INT64_MIN};
    pg::run_query(
        "SELECT pg_catalog.min(k), pg_catalog.max(k), pg_catalog.count(k) FROM (" + query +
            ") keys (k)",
        [&](std::span<const pg::Value> row) {
            if (!row[0]) return;
            const Span all{DatumGetInt64(row[0].value_or(0)), DatumGetInt64(row[1].value_or(0))};
            found =
                all.size() == DatumGetInt64(row[2].value_or(0)) ? std::optional(all) : std::nullopt;
        });
    return found;
}

// The whole of a declared key is unique, so its values are consecutive if there are as many as
// their range has.
bool ParentKeys::find_consecutive(const Request& request) {
    if (request.source.key->columns.size() > 1 || columns_.size() > 1 ||
        !pg::is_integer(columns_[0].type.base) || request.source.key->constraint == InvalidOid ||
        request.except != nullptr)
        return false;
    const std::optional<Span> old =
        request.existing ? consecutive_keys(query(request)) : Span{INT64_MAX, INT64_MIN};
    if (!old) return false;
    Span all = *old;
    auto count = static_cast<std::int64_t>(std::max<__int128_t>(all.size(), 0));
    each_precomputed(request, [&](std::span<const pg::Value> row) {
        if (!row[0]) return;
        const std::int64_t key = DatumGetInt64(row[0].value_or(0));
        all = {std::min(all.low, key), std::max(all.high, key)};
        ++count;
    });
    if (count > 0 && all.size() != count) return false;
    first_ = all.low;
    size_ = count;
    largest_group_ = std::min<std::uint64_t>(size_, 1);
    return true;
}

void ParentKeys::start_records(std::size_t memory) {
    size_ = largest_group_ = fixed_ = 0;
    if (!std::ranges::all_of(columns_, &Column::by_value)) alignment_ = MAXIMUM_ALIGNOF;
    if (std::ranges::all_of(columns_, [](const Column& column) { return column.bytes > 0; })) {
        for (const Column& column : columns_)
            fixed_ = (column.by_value ? fixed_ : MAXALIGN(fixed_)) + column.bytes;
        fixed_ = round_up(fixed_, alignment_);
    }
    places_ = Records(memory / 4);
    records_ = Records(fixed_ > 0 ? memory : memory - memory / 4);
}

void ParentKeys::finish_records() {
    records_.finish();
    places_.finish();
}

// Returns false for a key that is out of order.
bool ParentKeys::append(const Datum* values, std::size_t given) {
    std::array<Datum, INDEX_MAX_KEYS> last;
    if (size_ > 0) unpack(last_.data(), last.data());
    const int sign = size_ == 0 ? -1 : compare(last.data(), {values, key_columns_});
    if (sign > 0 || (sign == 0 && !repeats_)) return sign == 0;
    group_ = size_ > 0 && compare(last.data(), {values, given}) == 0 ? group_ + 1 : 1;
    largest_group_ = std::max(largest_group_, group_);
    pack(values);
    return true;
}

// Keys often come in order, and are sorted only from the first that does not.
void ParentKeys::collect(const Request& request) {
    const pg::Scratch memory;
    const pg::Scratch::Use use(memory);
    MemoryContext lasting = CurrentMemoryContext;
    std::optional<Sorter> sorter;
    start_records(request.memory);
    const auto start_sorting = [&] {
        MemoryContext outer = MemoryContextSwitchTo(lasting);
        sorter.emplace(columns_, key_columns_);
        MemoryContextSwitchTo(outer);
        finish_records();
        std::array<Datum, INDEX_MAX_KEYS> earlier;
        for (std::uint64_t number = 0; number < size_; ++number) {
            CHECK_FOR_INTERRUPTS();
            unpack(number, earlier.data());
            sorter->put(earlier.data(), key_columns_);
        }
        start_records(request.memory);
    };
    RunSorter runs(*this);
    const auto add = [&](const Datum* values) {
        if (!sorter && !append(values, request.source.given)) start_sorting();
        if (sorter) sorter->put(values, key_columns_);
    };
    const pg::Receive put = [&](std::span<const pg::Value> row) {
        if (!std::ranges::all_of(row.first(key_columns_), &pg::Value::has_value)) return;
        std::array<Datum, INDEX_MAX_KEYS> values;
        std::uint32_t nulls = 0;
        for (std::size_t i = 0; i < row.size(); ++i) {
            values[i] = row[i].value_or(0);
            nulls |= std::uint32_t{!row[i]} << i;
        }
        if (row.size() < columns_.size()) values[row.size()] = nulls;
        pg::guard([&] {
            if (request.except != nullptr &&
                !request.except->find({values.data(), key_columns_}).empty())
                return;
            runs.put(values, add);
        });
    };
    if (request.existing) pg::run_query(query(request), put);
    each_precomputed(request, put);
    pg::guard([&] {
        runs.flush(add);
        if (sorter)
            sorter->each([&](const Datum* values) { append(values, request.source.given); });
    });
    finish_records();
    if (size_ == 0 || key_columns_ > 1 || !pg::is_integer(columns_[0].type.base) ||
        (repeats_ && largest_group_ > 1))
        return;
    std::array<std::array<Datum, INDEX_MAX_KEYS>, 2> ends{};
    unpack(std::uint64_t{0}, ends[0].data());
    unpack(size_ - 1, ends[1].data());
    if (Span{DatumGetInt64(ends[0][0]), DatumGetInt64(ends[1][0])}.size() == size_)
        first_ = DatumGetInt64(ends[0][0]);
}

// A value that is passed by reference starts on a multiple of eight bytes. A NULL is zeros, or
// empty.
void ParentKeys::pack(const Datum* values) {
    last_.clear();
    for (const Column& column : columns_) {
        const Datum given = *values++;
        const std::size_t at = column.by_value ? last_.size() : MAXALIGN(last_.size());
        if (column.by_value) {
            last_.resize(at + column.bytes);
            std::memcpy(&last_[at], &given, column.bytes);
        } else if (given == 0) {
            last_.resize(at + (column.bytes > 0 ? column.bytes : VARHDRSZ));
            if (column.bytes < 0) SET_VARSIZE(&last_[at], VARHDRSZ);
        } else {
            const Datum value =
                column.bytes == -1 ? PointerGetDatum(PG_DETOAST_DATUM(given)) : given;
            last_.resize(at + datumGetSize(value, false, column.bytes));
            std::memcpy(&last_[at], DatumGetPointer(value), last_.size() - at);
            if (value != given) pfree(DatumGetPointer(value));
        }
    }
    last_.resize(round_up(last_.size(), alignment_));
    if (fixed_ == 0) {
        const std::uint64_t place = records_.size();
        places_.append(std::as_bytes(std::span(&place, 1)));
    }
    records_.append(last_);
    ++size_;
}

void ParentKeys::unpack(const std::byte* record, Datum* values) const {
    const auto load = [&]<typename T>(T value) {
        std::memcpy(&value, record, sizeof value);
        record += sizeof value;
        return static_cast<Datum>(value);
    };
    for (const Column& column : columns_) {
        Datum& value = *values++;
        if (column.by_value) {
            value = column.bytes == 4   ? load(std::int32_t{})
                    : column.bytes == 8 ? load(std::int64_t{})
                    : column.bytes == 2 ? load(std::int16_t{})
                                        : load(char{});
            continue;
        }
        value = MAXALIGN(record);
        record =
            reinterpret_cast<const std::byte*>(value) + datumGetSize(value, false, column.bytes);
    }
}

void ParentKeys::unpack(std::uint64_t number, Datum* values) const {
    const std::uint64_t place =
        fixed_ > 0 ? number * fixed_
                   : reinterpret_cast<const std::uint64_t*>(places_.data())[number];
    unpack(records_.data() + place, values);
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
