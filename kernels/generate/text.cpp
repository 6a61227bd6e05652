#include "kernels/generate/text.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace quarry::generate {
namespace {

// Small numbers, eight from each random word. Each takes its share of the word's high bits.
class Digits {
public:
    explicit Digits(random::Sequence& random) : random_(random) {}

    // For n up to 26, which leaves the last of the eight 31 bits.
    char below(std::uint64_t n) {
        if (taken_++ % 8 == 0) word_ = random_.next();
        const __uint128_t product = static_cast<__uint128_t>(word_) * n;
        word_ = static_cast<std::uint64_t>(product);
        return static_cast<char>(product >> 64);
    }

private:
    random::Sequence& random_;
    std::uint64_t word_ = 0;
    std::uint64_t taken_ = 0;
};

// A word and its space, padded so that one move copies any.
struct PaddedWord {
    std::array<char, kWordsSlack - 1> text;
    std::uint8_t size;
};

std::array<PaddedWord, 256> padded_words() {
    std::array<PaddedWord, 256> padded{};
    for (std::size_t i = 0; i < padded.size(); ++i) {
        const std::string_view word = entries(WordList::words)[i];
        padded[i].text.fill(' ');
        copy_to(word, padded[i].text.data());
        padded[i].size = static_cast<std::uint8_t>(word.size() + 1);
    }
    return padded;
}

char* write(std::string_view text, char* out) { return std::copy(text.begin(), text.end(), out); }

char* write_local_part(std::string_view name, char* out) {
    char* const start = out;
    for (const char c : name) {
        if (c >= 'A' && c <= 'Z') *out++ = static_cast<char>(c - 'A' + 'a');
        if (c >= 'a' && c <= 'z') *out++ = c;
    }
    if (out > start) *out++ = '.';
    return out;
}

}  // namespace

char* write_words(random::Sequence& random, std::uint64_t count, char* out) {
    static const std::array<PaddedWord, 256> words = padded_words();
    std::uint64_t picks = 0;
    for (std::uint64_t i = 0; i < count; ++i, picks >>= 8) {
        if (i % 8 == 0) picks = random.next();
        const PaddedWord& word = words[picks & 0xff];
        std::memcpy(out, &word, sizeof word);
        out += word.size;
    }
    return count == 0 ? out : out - 1;
}

char* write_title(random::Sequence& random, std::uint64_t count, char* out) {
    char* const end = write_words(random, count, out);
    for (char* at = out; at < end; ++at) {
        if (at == out || at[-1] == ' ') *at += 'A' - 'a';
    }
    return end;
}

char* write_letters(random::Sequence& random, std::uint64_t count, char* out) {
    char* const end = out + count;
    while (out < end) {
        out = write_words(random, 1, out);
        *out++ = ' ';
    }
    if (count > 0 && end[-1] == ' ') end[-1] = 's';
    return end;
}

char* write_pattern(random::Sequence& random, std::string_view pattern, char* out) {
    Digits digits(random);
    for (std::size_t i = 0; i < pattern.size(); ++i) {
        const char c = pattern[i];
        if (c == 'A' || c == 'a') {
            *out++ = static_cast<char>(c + digits.below(26));
        } else if (c == '#') {
            *out++ = static_cast<char>('0' + digits.below(10));
        } else {
            *out++ = c == '\\' && i + 1 < pattern.size() ? pattern[++i] : c;
        }
    }
    return out;
}

char* write_email(random::Sequence& random, std::string_view first_name, std::string_view last_name,
                  std::uint64_t row, char* out) {
    constexpr std::array<std::string_view, 3> domains{"@example.com", "@example.net",
                                                      "@example.org"};
    char* const start = out;
    out = write_local_part(last_name, write_local_part(first_name, out));
    if (out > start) --out;
    out = std::to_chars(out, out + 20, row).ptr;
    return write(domains[random.below(domains.size())], out);
}

// An area code is 2 to 9, then 0 to 8, then any digit but the one before it.
char* write_phone(random::Sequence& random, char* out) {
    Digits digits(random);
    out = write("+1-", out);
    *out++ = static_cast<char>('2' + digits.below(8));
    const char second = digits.below(9);
    *out++ = static_cast<char>('0' + second);
    *out++ = static_cast<char>('0' + (second + 1 + digits.below(9)) % 10);
    out = write("-555-01", out);
    *out++ = static_cast<char>('0' + digits.below(10));
    *out++ = static_cast<char>('0' + digits.below(10));
    return out;
}

char* write_uuid(random::Sequence& random, char* out) {
    char* const end = write_bytes(random, kUuidBytes, out);
    out[6] = static_cast<char>((out[6] & 0x0f) | 0x40);
    out[8] = static_cast<char>((out[8] & 0x3f) | 0x80);
    return end;
}

// 48 bits of milliseconds, the version, and 12 bits of the millisecond's fraction.
char* write_uuid7(random::Sequence& random, std::uint64_t time, char* out) {
    char* const end = write_uuid(random, out);
    const std::uint64_t head = time / 1000 << 16 | 0x7000 | time % 1000 * 4096 / 1000;
    for (int i = 0; i < 8; ++i) out[i] = static_cast<char>(head >> (56 - 8 * i));
    return end;
}

char* write_bytes(random::Sequence& random, std::uint64_t count, char* out) {
    std::uint64_t word = 0;
    for (std::uint64_t i = 0; i < count; ++i, word >>= 8) {
        if (i % 8 == 0) word = random.next();
        *out++ = static_cast<char>(word);
    }
    return out;
}

}  // namespace quarry::generate
