#include "extension/itemsets/baskets.h"

#include "extension/itemsets/grouping.h"
#include "extension/pg/select.h"

extern "C" {
#include <access/tupmacs.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
}

namespace quarry::itemsets {
namespace {

Oid element_type(const pg::Column& column) { return pg::call(get_base_element_type, column.type); }

pg::Column find_items(Relation relation, const std::optional<std::string>& name,
                      const std::optional<pg::Column>& key) {
    constexpr const char* kLongForm =
        "For a table with one item in each row, name basket_column too.";
    if (name) {
        pg::Column column = pg::named_column(relation, *name);
        if (key || OidIsValid(element_type(column))) return column;
        throw Error(
            sqlstate::datatype_mismatch,
            {.message =
                 concat("column ", pg::quoted(column.name), " of ", pg::name_of(relation),
                        " has type ", pg::call(format_type_be, column.type), ", which is no array"),
             .hint = kLongForm});
    }
    std::vector<pg::Column> columns = pg::columns_of(relation);
    std::erase_if(columns, [&](const pg::Column& column) {
        return key ? column.number == key->number : !OidIsValid(element_type(column));
    });
    if (columns.size() == 1) return columns.front();
    if (columns.empty()) {
        throw Error(
            sqlstate::undefined_column,
            {.message = concat(pg::name_of(relation), key ? " has no column beside basket_column"
                                                          : " has no column of arrays"),
             .hint = key ? "" : kLongForm});
    }
    throw Error(
        sqlstate::ambiguous_column,
        {.message = concat(pg::name_of(relation),
                           " has several columns that could hold the items: ", pg::listed(columns)),
         .hint = "Name one with items_column."});
}

// Calls visit(value) for each element that is not NULL, in however many dimensions.
template <typename Visit>
void for_each_element(Datum datum, const ValueType& type, const Visit& visit) {
    // Most baskets are stored with a short header, and are aligned here without a call to the
    // server.
    alignas(double) std::array<char, VARHDRSZ + VARATT_SHORT_MAX> aligned;
    auto* value = reinterpret_cast<varlena*>(DatumGetPointer(datum));
    if (VARATT_IS_SHORT(value) && !VARATT_IS_EXTERNAL(value)) {
        std::memcpy(&aligned[VARHDRSZ], VARDATA_SHORT(value),
                    VARSIZE_SHORT(value) - VARHDRSZ_SHORT);
        value = reinterpret_cast<varlena*>(aligned.data());
    } else if (VARATT_IS_EXTENDED(value)) {
        value = pg::call(pg_detoast_datum, value);
    }

    auto* array = reinterpret_cast<ArrayType*>(value);
    std::size_t count = ARR_NDIM(array) > 0 ? 1 : 0;
    for (int i = 0; i < ARR_NDIM(array); ++i) count *= ARR_DIMS(array)[i];
    const bits8* present = ARR_NULLBITMAP(array);
    const char* at = ARR_DATA_PTR(array);
    const int length = type.length();
    const char alignment = type.alignment();
    // The commonest kind of basket, in a loop without the tests below.
    if (present == nullptr && type.by_value() && length == sizeof(int32) && count < kMiB) {
        for (const int32 element : std::span(reinterpret_cast<const int32*>(at), count)) {
            visit(Int32GetDatum(element));
        }
        return;
    }
    for (std::size_t i = 0; i < count; ++i) {
        if (present != nullptr && (present[i / 8] >> i % 8 & 1) == 0) continue;
        pg::check_interrupts();
        visit(type.untoasted(fetch_att(at, type.by_value(), length)));
        at = att_addlength_pointer(at, length, at);
        at = reinterpret_cast<const char*>(att_align_nominal(at, alignment));
    }
}

}  // namespace

// The one that is being read.
class BasketSource::Basket {
public:
    Basket(Relation relation, Dictionary& items, const Receive& receive)
        : relation_(relation), items_(items), receive_(receive) {}

    std::uint32_t ended() const { return ended_; }

    [[gnu::always_inline]] void add(Code code) {
        Dictionary::Entry& item = items_.entries()[code];
        if (item.last_basket == ended_ + 1) return;
        item.last_basket = ended_ + 1;
        ++item.baskets;
        codes_.push_back(code);
    }

    void end() {
        if (codes_.size() > kMaxBasketItems) {
            throw Error(sqlstate::program_limit_exceeded,
                        {concat("a basket of ", pg::name_of(relation_), " has ", codes_.size(),
                                " distinct items, but the limit is ", kMaxBasketItems)});
        }
        if (ended_ == UINT32_MAX) {
            throw Error(sqlstate::program_limit_exceeded,
                        {.message = concat(pg::name_of(relation_), " has more than ", UINT32_MAX,
                                           " baskets"),
                         .hint = "Take a sample in a view."});
        }
        receive_(codes_);
        codes_.clear();
        ++ended_;
    }

private:
    Relation relation_;
    Dictionary& items_;
    const Receive& receive_;
    std::vector<Code> codes_;
    std::uint32_t ended_ = 0;
};

BasketSource::BasketSource(Oid relation, const std::optional<std::string>& items_column,
                           const std::optional<std::string>& basket_column)
    : relation_(pg::open_table(relation)),
      key_(basket_column ? std::optional(pg::named_column(relation_.get(), *basket_column))
                         : std::nullopt),
      items_(find_items(relation_.get(), items_column, key_)) {
    pg::require_select(relation_.get(), std::array{items_.number, key_.value_or(items_).number});
}

std::string BasketSource::describe(const pg::Column& column) const {
    return concat("column ", pg::quoted(column.name), " of ", pg::name_of(relation_.get()));
}

ValueType BasketSource::type_of(const pg::Column& column, Oid type) const {
    return {type, TupleDescAttr(relation_->rd_att, column.number - 1)->attcollation,
            describe(column)};
}

Dictionary BasketSource::new_dictionary() const {
    return {type_of(items_, key_ ? items_.type : element_type(items_)), describe(items_)};
}

std::uint32_t BasketSource::read(Dictionary& items, client::Activity& activity,
                                 const Receive& receive) const {
    Basket basket(relation_.get(), items, receive);
    if (key_) {
        read_rows(*key_, items, activity, basket);
    } else {
        read_arrays(items, activity, basket);
    }
    return basket.ended();
}

void BasketSource::read_arrays(Dictionary& items, client::Activity& activity,
                               Basket& basket) const {
    activity.begin("reading", 0);
    pg::run_select({relation_.get(), std::span(&items_.number, 1)},
                   [&](std::span<const pg::Value> row) {
                       activity.step();
                       const pg::Value array = row[0];
                       if (!array) return;
                       for_each_element(*array, items.type(),
                                        [&](Datum item) { basket.add(items.code_of(item)); });
                       basket.end();
                   });
}

void BasketSource::read_rows(const pg::Column& key_column, Dictionary& items,
                             client::Activity& activity, Basket& basket) const {
    Grouping grouping(type_of(key_column, key_column.type), describe(key_column));
    activity.begin("reading", 0);
    const std::array columns{key_column.number, items_.number};
    pg::run_select({relation_.get(), columns}, [&](std::span<const pg::Value> row) {
        activity.step();
        const pg::Value key = row[0];
        const pg::Value item = row[1];
        if (!key) return;
        grouping.add(*key, item ? std::optional(items.code_of(items.type().untoasted(*item)))
                                : std::nullopt);
    });

    activity.begin("grouping", 0);
    bool open = false;
    grouping.read([&](std::span<const Code> codes, bool first) {
        if (first && std::exchange(open, true)) {
            basket.end();
            activity.step();
        }
        for (const Code code : codes) basket.add(code);
    });
    if (open) basket.end();
}

}  // namespace quarry::itemsets
