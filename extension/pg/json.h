// Writing jsonb, and reading it with errors that say where a document is wrong.
#pragma once

#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include "extension/pg/guard.h"
#include "extension/pg/plain_text.h"

extern "C" {
#include <utils/builtins.h>
#include <utils/json.h>
#include <utils/jsonb.h>
}

namespace quarry::pg {

// Builds JSON, a member or an element at a time.
class JsonText {
public:
    JsonText& open(char bracket) { return raw({&bracket, 1}); }
    JsonText& close(char bracket);
    JsonText& key(std::string_view name);
    JsonText& string(std::string_view text);
    template <std::floating_point Number>
    JsonText& number(Number value);
    JsonText& boolean(bool value) { return raw(value ? "true" : "false"); }
    JsonText& count(std::uint64_t value) { return raw(std::to_string(value)); }
    JsonText& raw(std::string_view json);

    const std::string& text() const { return text_; }
    Datum jsonb() const;

private:
    std::string text_;
};

// With the spaces that jsonb prints, since some of it is shown in hints.
inline JsonText& JsonText::raw(std::string_view json) {
    if (!text_.empty() && text_.back() != '{' && text_.back() != '[')
        text_ += text_.back() == ':' ? " " : ", ";
    text_ += json;
    return *this;
}

inline JsonText& JsonText::close(char bracket) {
    text_ += bracket;
    return *this;
}

inline JsonText& JsonText::key(std::string_view name) { return string(name).close(':'); }

inline JsonText& JsonText::string(std::string_view text) {
    const std::string whole(text);
    StringInfoData escaped;
    guard([&] {
        initStringInfo(&escaped);
        escape_json(&escaped, whole.c_str());
    });
    raw(escaped.data);
    call(pfree, escaped.data);
    return *this;
}

template <std::floating_point Number>
JsonText& JsonText::number(Number value) {
    std::array<char, 32> text{};
    return raw({text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr});
}

inline Datum JsonText::jsonb() const {
    return guard([&] { return DirectFunctionCall1(jsonb_in, CStringGetDatum(text_.c_str())); });
}

// A part of a document, which knows where it is for the sake of errors.
class Json {
public:
    // Makes the error for a sentence such as "nodes[3] is not an object."
    using Complain = Error (*)(const std::string& fault);

    // It lasts as long as the argument and the current memory context.
    Json(Datum jsonb, Complain complain) : complain_(complain) {
        guard([&] { JsonbToJsonbValue(DatumGetJsonbP(jsonb), &value_); });
    }

    Error error(std::string_view fault) const {
        return complain_(concat(path_.empty() ? "It" : path_, " ", fault, "."));
    }

    const JsonbValue& value() const { return value_; }
    bool is_object() const { return holds(JB_FOBJECT); }
    bool is_null() const { return value_.type == jbvNull; }

    std::optional<Json> find(const char* key) const {
        JsonbValue found;
        if (call(getKeyJsonValueFromContainer, container(JB_FOBJECT), key,
                 static_cast<int>(std::strlen(key)), &found) == nullptr) {
            return std::nullopt;
        }
        return part(found, path_.empty() ? key : path_ + "." + key);
    }

    Json operator[](const char* key) const {
        if (std::optional<Json> found = find(key)) return *found;
        throw error(concat("has no \"", key, "\""));
    }

    std::size_t size() const { return JsonContainerSize(container(JB_FARRAY)); }

    template <typename Visit>
    void for_each_element(const Visit& visit) const {
        std::size_t index = 0;
        walk(container(JB_FARRAY), [&](JsonbIteratorToken token, const JsonbValue& value) {
            if (token == WJB_ELEM) visit(part(value, path_ + "[" + std::to_string(index++) + "]"));
        });
    }

    // Calls visit(key, value).
    template <typename Visit>
    void for_each_member(const Visit& visit) const {
        JsonbValue key{};
        walk(container(JB_FOBJECT), [&](JsonbIteratorToken token, const JsonbValue& value) {
            if (token == WJB_KEY) key = value;
            if (token == WJB_VALUE)
                visit(part(key, "A key of " + path_), part(value, "A value of " + path_));
        });
    }

    std::string string() const {
        if (value_.type != jbvString) throw error("is not a string");
        return {value_.val.string.val, static_cast<std::size_t>(value_.val.string.len)};
    }

    std::string string_or_number() const {
        if (value_.type == jbvString) return string();
        if (value_.type != jbvNumeric) throw error("is neither a number nor a string");
        return guard([&] {
            return DatumGetCString(
                DirectFunctionCall1(numeric_out, NumericGetDatum(value_.val.numeric)));
        });
    }

    bool boolean() const {
        if (value_.type != jbvBool) throw error("is neither true nor false");
        return value_.val.boolean;
    }

    template <std::floating_point Number>
    Number number() const {
        const std::string digits = value_.type == jbvNumeric ? string_or_number() : "";
        Number number{};
        if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec == std::errc())
            return number;
        throw error("is not a number");
    }

    std::uint64_t count() const {
        std::int64_t count = -1;
        std::string text = value_.type == jbvNumeric ? string_or_number() : "";
        text.resize(without_trailing_zeros(text).size());  // some clients write 7 as 7.0
        const char* end = text.data() + text.size();
        if (std::from_chars(text.data(), end, count).ptr == end && count >= 0)
            return static_cast<std::uint64_t>(count);
        throw error("is not a whole number from 0 up");
    }

private:
    Json(const JsonbValue& value, std::string path, Complain complain)
        : value_(value), path_(std::move(path)), complain_(complain) {}

    Json part(const JsonbValue& value, std::string path) const {
        return {value, std::move(path), complain_};
    }

    bool holds(std::uint32_t kind) const {
        return value_.type == jbvBinary &&
               (value_.val.binary.data->header & (kind | JB_FSCALAR)) == kind;
    }

    JsonbContainer* container(std::uint32_t kind) const {
        if (holds(kind)) return value_.val.binary.data;
        throw error(kind == JB_FOBJECT ? "is not an object" : "is not an array");
    }

    template <typename Visit>
    static void walk(JsonbContainer* container, const Visit& visit) {
        JsonbIterator* iterator = call(JsonbIteratorInit, container);
        JsonbValue value;
        while (const JsonbIteratorToken token = call(JsonbIteratorNext, &iterator, &value, true)) {
            check_interrupts();
            visit(token, value);
        }
    }

    JsonbValue value_{};
    std::string path_;
    Complain complain_;
};

}  // namespace quarry::pg
