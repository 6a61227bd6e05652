#include "kernels/tensor/text.h"

#include <algorithm>
#include <array>

#include "kernels/core/mix.h"
#include "kernels/tensor/scanner.h"
#include "kernels/tensor/tree.h"

namespace quarry::tensor {
namespace {

enum class Role : std::uint8_t {
    letter,
    separator,
    ignored,
    word  // by itself
};

struct CharacterRange {
    char32_t first;
    char32_t last;
    Role role;
};

// Beyond ASCII, every other character is a letter. PostgreSQL 15 has no character classes, and
// those of later versions change with Unicode, which stored tensors must not.
constexpr std::array<CharacterRange, 44> kRanges{{
    {0x0080, 0x00a1, Role::separator},
    {0x00a2, 0x00a5, Role::word},  // currencies
    {0x00a6, 0x00ac, Role::separator},
    {0x00ad, 0x00ad, Role::ignored},  // the soft hyphen
    {0x00ae, 0x00bf, Role::separator},
    {0x00d7, 0x00d7, Role::separator},
    {0x00f7, 0x00f7, Role::separator},
    {0x0300, 0x036f, Role::ignored},    // accents
    {0x055a, 0x055f, Role::separator},  // Armenian punctuation
    {0x0589, 0x058a, Role::separator},
    {0x0591, 0x05bd, Role::ignored},  // Hebrew points
    {0x05be, 0x05be, Role::separator},
    {0x05bf, 0x05c7, Role::ignored},
    {0x060c, 0x060d, Role::separator},  // Arabic punctuation and vowels
    {0x061b, 0x061f, Role::separator},
    {0x0640, 0x0640, Role::ignored},
    {0x064b, 0x065f, Role::ignored},
    {0x06d4, 0x06d4, Role::separator},
    {0x0964, 0x0965, Role::separator},  // dandas
    {0x0f0b, 0x0f12, Role::separator},  // Tibetan
    {0x104a, 0x104b, Role::separator},  // Myanmar
    {0x1360, 0x1368, Role::separator},  // Ethiopic
    {0x1680, 0x1680, Role::separator},
    {0x17d4, 0x17d6, Role::separator},  // Khmer
    {0x2000, 0x200b, Role::separator},
    {0x200c, 0x200f, Role::ignored},  // joiners, and marks of direction
    {0x2010, 0x2029, Role::separator},
    {0x202a, 0x202e, Role::ignored},
    {0x202f, 0x205f, Role::separator},
    {0x2060, 0x206f, Role::ignored},
    {0x20a0, 0x2211, Role::word},  // signs
    {0x2212, 0x2212, Role::separator},
    {0x2213, 0x2bff, Role::word},
    {0x2e00, 0x2e7f, Role::separator},
    {0x3000, 0x3004, Role::separator},
    {0x3008, 0x3020, Role::separator},
    {0x30fb, 0x30fb, Role::separator},
    {0x3400, 0x9fff, Role::word},  // ideographs
    {0xf900, 0xfaff, Role::word},
    {0xfe00, 0xfe0f, Role::ignored},  // variation selectors
    {0xfeff, 0xfeff, Role::ignored},
    {0x1f000, 0x1faff, Role::word},  // emoji
    {0x20000, 0x3ffff, Role::word},
    {0xe0000, 0xe01ef, Role::ignored},
}};

bool is_digit(char32_t code) { return code >= '0' && code <= '9'; }

Role role_of(char32_t code) {
    if (code < 0x80) {
        return is_digit(code) || (code >= 'a' && code <= 'z') ? Role::letter : Role::separator;
    }
    const auto* range = std::ranges::lower_bound(kRanges, code, {}, &CharacterRange::last);
    return range != kRanges.end() && code >= range->first ? range->role : Role::letter;
}

// One form for the characters that people type for each other.
char32_t folded(char32_t code) {
    if (code == 0x2019 || code == 0x02bc) return '\'';
    if (code >= 0x2010 && code <= 0x2013) return '-';
    if (code == 0x03c2) return 0x03c3;  // the final sigma
    if (code == 0x0131) return 'i';     // whose capital is I
    return lower_case(code);
}

// A trigram's characters are packed into 63 bits, and the word has a space at each end.
void add_trigrams(std::string_view word, double square, Sum& squares, Progress& progress) {
    std::uint64_t window = ' ';
    for (bool full = false, ended = false; !ended; full = true) {
        ended = word.empty();
        const Character next = first_character(word);
        word.remove_prefix(next.bytes);
        window = (window << 21 | (ended ? ' ' : next.code)) & ~0ULL >> 1;
        if (full) squares.add({mix(window + kMixStep), square}, progress);
        progress.spend();
    }
}

}  // namespace

void WordSplitter::end_word() {
    if (last_ != 0) words_ += ' ';
    last_ = connector_ = 0;
}

void WordSplitter::add(char32_t code) {
    if (connector_ == 0 && (is_digit(code) || (code >= 'a' && code <= 'z')))
        return words_.push_back(static_cast<char>(last_ = code));
    code = folded(code);
    const Role role = role_of(code);
    if (role == Role::ignored) return;
    if (role == Role::separator) {
        if (last_ == 0 || connector_ != 0) return end_word();
        connector_ = code == 0 ? ' ' : code;
        return;
    }
    if (const char32_t mark = std::exchange(connector_, 0); mark != 0) {
        const bool joins = mark == '\'' || (hyphens_ == Hyphens::join &&
                                            (mark == '-' || mark == '/' || mark == '.'));
        const bool in_number =
            is_digit(last_) && is_digit(code) && (mark == '.' || mark == ',' || mark == ':');
        if (!joins && in_number) words_ += static_cast<char>(mark);
        if (!joins && !in_number) end_word();
    }
    if (role == Role::word) end_word();
    if (code == 0xdf) {  // whose capital is SS
        words_ += "ss";
    } else {
        append_utf8(words_, code);
    }
    last_ = code;
    if (role == Role::word) end_word();
}

std::string WordSplitter::finish() {
    end_word();
    return std::exchange(words_, {});
}

void add_terms(std::string_view words, const TextWeights& weights, Sum& squares,
               Progress& progress) {
    Hash last = 0;
    Hash earlier = 0;
    std::size_t before = 0;  // words
    for (std::size_t end = 0; (end = words.find(' ')) != words.npos; words.remove_prefix(end + 1)) {
        const std::string_view word = words.substr(0, end);
        const Hash hash = hash_of(word);
        const auto length = static_cast<double>(
            std::ranges::count_if(word, [](char byte) { return (byte & 0xc0) != 0x80; }));
        const double trigram = weights.damps_long_words ? 1 / std::sqrt(length) : 1;
        const bool whole =
            !weights.splits_numbers && word.find_first_not_of("0123456789.,:") == word.npos;
        squares.add({hash, weights.word + (whole ? length * trigram : 0)}, progress);
        if (!whole) add_trigrams(word, trigram, squares, progress);
        if (before > 0) squares.add({mix(last, hash), weights.adjacent_pair}, progress);
        if (before > 1 && weights.pair_across_a_word > 0)
            squares.add({mix(earlier, hash), weights.pair_across_a_word}, progress);
        earlier = std::exchange(last, hash);
        ++before;
        progress.spend(word.size());
    }
}

}  // namespace quarry::tensor
