// A parent's distinct keys in ascending order, so that a number picks one whatever the table's
// physical order. Consecutive integers take no memory. Other keys go to a file past their share.
// Each key may carry attributes of its row.
#pragma once

#include "extension/pg/query.h"
#include "extension/populate/keys.h"
#include "extension/populate/records.h"

extern "C" {
#include <utils/sortsupport.h>
}

namespace quarry::populate {

// Calls its argument with the named columns of each row that is yet to be written.
using PrecomputedKeys =
    std::function<void(const std::vector<std::string>& columns, const pg::Receive&)>;

// Of a query for distinct integers; nothing if they have gaps. For none, `low` is above `high`.
std::optional<Span> consecutive_keys(const std::string& query);

// But for the constructor, methods raise PostgreSQL's errors.
class ParentKeys {
public:
    struct Attribute {
        std::string name;
        generate::ColumnType type;
    };
    struct Request {
        const Target& child;
        const Source& source;
        bool existing;                // whether the rows that are there count
        PrecomputedKeys precomputed;  // may be null
        std::size_t memory;
        std::vector<Attribute> attributes = {};
        bool repeats = false;                // whether a key is kept once for each of its rows
        const ParentKeys* except = nullptr;  // keys to leave out
    };
    explicit ParentKeys(const Request& request);
    // In a parallel worker, from what the leader saved for the same request.
    ParentKeys(const Request& request, protocol::Message& saved);
    void save(protocol::Writer& out) const;

    std::uint64_t size() const { return size_; }
    std::uint64_t bytes() const { return records_.size() + places_.size(); }
    // The most keys that share the values of the source's given columns.
    std::uint64_t largest_group() const { return largest_group_; }
    const generate::ColumnType& type(std::size_t column) const { return columns_[column].type; }

    // The values last as long as this does.
    void read(std::uint64_t number, Datum* values) const {
        if (first_) {
            *values = Int64GetDatum(*first_ + static_cast<std::int64_t>(number));
        } else {
            unpack(number, values);
        }
    }

    // Starts to fetch a record that is to be read, since a large store is not in any cache.
    void prefetch(std::uint64_t number) const {
        if (records_.data() != nullptr)
            __builtin_prefetch(fixed_ > 0 ? records_.data() + number * fixed_
                                          : places_.data() + number * sizeof number);
    }

    void read_attributes(std::uint64_t number, std::span<NullableDatum> values) const;

    // The keys that start with these values.
    struct Range {
        std::uint64_t begin;
        std::uint64_t end;

        bool empty() const { return begin == end; }
    };
    Range find(std::span<const Datum> prefix) const;

private:
    struct Column {
        std::string name;
        generate::ColumnType type;
        Oid less;
        Oid collation;
        int16 bytes;
        bool by_value;
        mutable SortSupportData order;
    };

    class Sorter;
    class RunSorter;

    void describe_columns(const Request& request);
    void describe_attributes(const Request& request);
    std::span<const Column> named_columns() const {
        return std::span(columns_).first(columns_.size() -
                                         (columns_.size() > key_columns_ ? 1 : 0));
    }
    std::string query(const Request& request) const;
    void each_precomputed(const Request& request, const pg::Receive& receive) const;
    bool find_consecutive(const Request& request);
    void collect(const Request& request);
    void start_records(std::size_t memory);
    bool append(const Datum* values, std::size_t given);
    void finish_records();
    void pack(const Datum* values);
    void unpack(const std::byte* record, Datum* values) const;
    void unpack(std::uint64_t number, Datum* values) const;
    int compare(const Datum* a, std::span<const Datum> prefix) const;

    // The key's and, if there are attributes, those and then one with a bit for each that is NULL.
    std::vector<Column> columns_;
    std::size_t key_columns_;
    bool repeats_;
    std::uint64_t size_ = 0;
    std::uint64_t largest_group_ = 0;
    std::optional<std::int64_t> first_;  // of consecutive integers

    Records records_;
    Records places_;             // of the records, if they differ in length
    std::size_t fixed_ = 0;      // their length otherwise
    std::size_t alignment_ = 1;  // of each record

    // While they are written.
    std::vector<std::byte> last_;
    std::uint64_t group_ = 0;
};

}  // namespace quarry::populate
