// What the rows show of one column: its missing values, its categories, and whether it only
// identifies them. None of it depends on the order of the rows, or on the workers.
#pragma once

#include <unordered_map>

#include "extension/source/categories.h"
#include "extension/source/columns.h"

namespace quarry::source {

// So few values are taken for categories or classes, however few rows each has.
inline constexpr std::size_t kFewValues = 20;

// Whether a column's integers are more than a few, and whether they could number the rows.
class IntegerSet {
public:
    void add(std::int64_t value) {
        if (!settled()) add_block({value >> 6, std::uint64_t{1} << (value & 63)});
    }

    bool many() const { return distinct_ > kFewValues; }
    // None is repeated, and they fill at least half of their range.
    bool serial() const;

    void save(protocol::Writer& out) const;
    void combine(protocol::Message& saved);

private:
    struct Block {
        std::int64_t number;
        std::uint64_t bits;
    };

    bool settled() const { return not_serial_ && many(); }
    void add_block(const Block& block);

    std::unordered_map<std::int64_t, std::uint64_t> blocks_;
    std::uint64_t distinct_ = 0;
    bool not_serial_ = false;
};

class ColumnProfile {
public:
    // Columns of categories have equal shares of the memory, so no order of reading favours one.
    static std::vector<ColumnProfile> of(Relation relation, const ChosenColumns& chosen,
                                         const char* argument);

    const pg::Column& column() const { return column_; }
    const ColumnType& type() const { return *type_; }
    std::uint64_t nulls() const { return nulls_; }
    std::uint64_t nans() const { return nans_; }
    const Categories* categories() const { return categories_.get(); }  // null if it is ordered

    // Returns the code of a category plus 1, or 0 for NULL. Too many is an error if the user named
    // the column, and else they all get 0.
    std::uint32_t add_category(pg::Value value) {
        nulls_ += value ? 0 : 1;
        const std::optional<std::uint32_t> code = value ? categories_->add(*value) : std::nullopt;
        if (!code) check_categories();
        return code ? *code + 1 : 0;
    }

    // Returns the plain value; nothing for NULL or NaN.
    pg::Value add_ordered(pg::Value value) {
        if (!value) return ++nulls_, std::nullopt;
        const Datum plain = type_->plain(*value);
        if (type_->is_nan(plain)) return ++nans_, std::nullopt;
        if (integers_) integers_->add(type_->whole(plain));
        return plain;
    }

    // The second returns the code here of each of the worker's categories.
    void save(protocol::Writer& out) const;
    std::vector<std::uint32_t> combine(protocol::Message& saved);

    // Which columns are worth learning from, after `rows` rows. It adds the others to `left_out`.
    static std::vector<bool> usable(std::span<const ColumnProfile> profiles, std::uint64_t rows,
                                    LeftOut& left_out);

private:
    ColumnProfile(Relation relation, pg::Column column, bool named, const char* argument);

    void check_categories() const;
    bool has_many_values(std::uint64_t rows) const;

    Relation relation_;
    pg::Column column_;
    const ColumnType* type_;
    bool named_;
    const char* argument_;
    std::uint64_t nulls_ = 0;
    std::uint64_t nans_ = 0;
    std::unique_ptr<Categories> categories_;
    std::optional<IntegerSet> integers_;
};

}  // namespace quarry::source
