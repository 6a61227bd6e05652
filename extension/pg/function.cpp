#include "extension/pg/function.h"

#include <array>

#include "extension/pg/row_store.h"

extern "C" {
#include <funcapi.h>
#include <utils/builtins.h>
#include <utils/tuplestore.h>
}

namespace quarry::pg {

std::uint32_t Within::check(const char* name, int value) const {
    if (value >= least && value <= most) return static_cast<std::uint32_t>(value);
    const std::string range =
        most == INT32_MAX ? concat("at least ", least) : concat("from ", least, " to ", most);
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat(name, " must be ", range, ", not ", value),
                 .hint = value > most ? hint : ""});
}

Value Call::next() {
    const NullableDatum& argument = info_->args[position_++];
    return argument.isnull ? std::nullopt : Value(argument.value);
}

Datum Call::next_required(const char* name) {
    const Value value = next();
    if (!value) throw Error(sqlstate::null_value_not_allowed, {concat(name, " must not be NULL")});
    return *value;
}

std::optional<std::string> Call::next_name() {
    const Value value = next();
    if (!value) return std::nullopt;
    return NameStr(*DatumGetName(*value));
}

std::optional<std::string> Call::next_text() {
    const Value value = next();
    if (!value) return std::nullopt;
    return guard([&] { return TextDatumGetCString(*value); });
}

std::uint32_t Call::next_count(const char* name, const Within& range) {
    return range.check(name, DatumGetInt32(next_required(name)));
}

std::uint32_t Call::next_limit(const char* name, const Within& range) {
    const Value value = next();
    try {
        return range.check(name, value ? DatumGetInt32(*value) : range.most);
    } catch (const Error& error) {
        throw Error(error.sqlstate(), {.message = error.what(), .hint = "NULL means no limit."});
    }
}

Oid Call::next_type() { return call(get_fn_expr_argtype, info_->flinfo, position_++); }

Rows::Rows(const Call& call) {
    pg::call(InitMaterializedSRF, call.info(), 0U);
    const auto* set = reinterpret_cast<const ReturnSetInfo*>(call.info()->resultinfo);
    columns_ = set->setDesc->natts;
    store_ = RowStore::Request::answer(set->econtext, set->setDesc);
    if (store_ != nullptr) return;
    tuples_ = set->setResult;
    description_ = set->setDesc;
}

void Rows::add(std::initializer_list<Value> values) {
    constexpr std::size_t kMaxColumns = 24;
    if (values.size() > kMaxColumns || std::ssize(values) != columns_) {
        throw std::logic_error("a function's declaration does not match quarry's library");
    }
    if (store_ != nullptr) return store_->add(values);
    std::array<Datum, kMaxColumns> datums{};
    std::array<bool, kMaxColumns> nulls{};
    for (std::size_t i = 0; const Value& value : values) {
        datums[i] = value.value_or(0);
        nulls[i++] = !value;
    }
    pg::call(tuplestore_putvalues, tuples_, description_, datums.data(), nulls.data());
}

void Rows::add_parts(std::size_t parts, AddPart add_part) {
    if (store_ != nullptr) {
        return store_->defer(parts, [rows = *this, add_part = std::move(add_part)](
                                        std::size_t part) mutable { add_part(part, rows); });
    }
    for (std::size_t part = 0; part < parts; ++part) add_part(part, *this);
}

void Rows::clear() {
    if (store_ != nullptr) return store_->clear();
    pg::call(tuplestore_clear, tuples_);
}

}  // namespace quarry::pg
