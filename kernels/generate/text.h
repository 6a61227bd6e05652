// Made-up text and bytes. Like the numbers, these values never change; so neither do the lists.
//
// Each function writes at `out`, and returns the end of what it wrote.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/core/random.h"

namespace quarry::generate {

enum class WordList : std::uint8_t {
    words,
    first_names,
    last_names,
    cities,
    trades,
    legal_forms,
    particles,
    verbs,
    nouns,
    adjectives
};

std::span<const std::string_view> entries(WordList list);

inline constexpr std::size_t kLongestWord = 10;
// Writing words may touch this many bytes past their end.
inline constexpr std::size_t kWordsSlack = 16;
char* write_words(random::Sequence& random, std::uint64_t count, char* out);
// The same, each with a capital.
char* write_title(random::Sequence& random, std::uint64_t count, char* out);
// Words, cut to exactly `count` characters. This too may touch kWordsSlack bytes more.
char* write_letters(random::Sequence& random, std::uint64_t count, char* out);

// With a capital and a full stop. The kth word of the vocabulary comes in proportion to 1 / k.
inline constexpr std::size_t kLongestVocable = 16;
char* write_sentence(random::Sequence& random, std::uint64_t count, char* out);

// A is a capital, a a small letter and # a digit. A backslash keeps the next character as it is.
// The result is no longer than the pattern.
char* write_pattern(random::Sequence& random, std::string_view pattern, char* out);

// At a domain reserved for examples. It holds the row's number, so no two rows have the same.
inline constexpr std::size_t kEmailBytes = 34;  // beyond those of the names
char* write_email(random::Sequence& random, std::string_view first_name, std::string_view last_name,
                  std::uint64_t row, char* out);

// In the North American range reserved for fiction.
inline constexpr std::size_t kPhoneBytes = 15;
char* write_phone(random::Sequence& random, char* out);

// Of version 4.
inline constexpr std::size_t kUuidBytes = 16;
char* write_uuid(random::Sequence& random, char* out);

// Of version 7, for microseconds from 1970. Later times give greater values.
char* write_uuid7(random::Sequence& random, std::uint64_t time, char* out);

char* write_bytes(random::Sequence& random, std::uint64_t count, char* out);

}  // namespace quarry::generate
