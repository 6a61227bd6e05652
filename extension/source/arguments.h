// Arguments that models have in common: one of a few words, and lists of names.
#pragma once

#include "extension/pg/array.h"
#include "extension/pg/excerpt.h"
#include "extension/pg/query.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace quarry::source {

// The next argument, a name[] or a text[]; nothing for NULL.
inline std::optional<std::vector<std::string>> next_strings(pg::Call& call, const char* argument) {
    if (const pg::Value given = call.next()) return pg::strings_in(*given, argument);
    return std::nullopt;
}

// The place of the next argument among the choices; nothing for NULL. Case does not matter, nor do
// spaces around it, nor a space or a hyphen for an underscore.
inline std::optional<std::size_t> next_choice(pg::Call& call, const char* argument,
                                              std::span<const char* const> choices) {
    const std::optional<std::string> given = call.next_text();
    if (!given) return std::nullopt;
    std::string word = *given;
    word.erase(0, word.find_first_not_of(' '));
    word.erase(word.find_last_not_of(' ') + 1);
    std::ranges::replace_if(
        word, [](char c) { return c == ' ' || c == '-'; }, '_');
    for (std::size_t i = 0; i < choices.size(); ++i) {
        if (pg_strcasecmp(word.c_str(), choices[i]) == 0) return i;
    }
    throw Error(sqlstate::invalid_parameter_value,
                {.message = concat(argument, " cannot be ", pg::excerpt(*given)),
                 .hint = concat("It is one of ", pg::joined(choices), ".")});
}

}  // namespace quarry::source
