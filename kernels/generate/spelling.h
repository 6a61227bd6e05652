// Texts as numbers: each place has an alphabet, and is a digit in the radix of its size.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "kernels/core/random.h"
#include "kernels/generate/digits.h"

namespace quarry::generate {

class Spelling {
public:
    // Up to four bytes, the first of them the most significant, so that letters sort as bytes do.
    using Letter = std::uint32_t;
    using Alphabet = std::vector<Letter>;  // ascending, and not empty

    static Letter letter(std::string_view bytes) {
        Letter packed = 0;
        for (std::size_t i = 0; i < std::min(bytes.size(), sizeof packed); ++i)
            packed |= Letter{static_cast<unsigned char>(bytes[i])} << (24 - 8 * i);
        return packed;
    }

    static Alphabet alphabet(std::string_view ascii) {
        Alphabet letters;
        for (const char& c : ascii) letters.push_back(letter({&c, 1}));
        return letters;
    }

    // As many leading places count as kMaxCombinations allows. The others follow from those.
    explicit Spelling(std::vector<Alphabet> places) : places_(std::move(places)) {
        while (counted_ < places_.size() && size_ <= kMaxCombinations / places_[counted_].size())
            size_ *= places_[counted_++].size();
    }

    // Of what write_pattern() makes.
    static Spelling of_pattern(std::string_view pattern) {
        std::vector<Alphabet> places;
        for (std::size_t i = 0; i < pattern.size(); ++i) {
            const char c = pattern[i];
            if (c == '\\' && i + 1 < pattern.size()) ++i;
            places.push_back(alphabet(c == 'A'   ? "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                      : c == 'a' ? "abcdefghijklmnopqrstuvwxyz"
                                      : c == '#' ? "0123456789"
                                                 : pattern.substr(i, 1)));
        }
        return Spelling(std::move(places));
    }

    // For an instruction's data: each alphabet's size, and then its letters.
    std::string packed() const {
        std::vector<Letter> words;
        for (const Alphabet& place : places_) {
            words.push_back(static_cast<Letter>(place.size()));
            words.insert(words.end(), place.begin(), place.end());
        }
        return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Letter)};
    }

    static Spelling unpacked(std::string_view data) {
        std::vector<Letter> words(data.size() / sizeof(Letter));
        if (!words.empty()) std::memcpy(words.data(), data.data(), data.size());
        std::vector<Alphabet> places;
        for (auto at = words.begin(); at != words.end(); at += 1 + *at)
            places.emplace_back(at + 1, at + 1 + *at);
        return Spelling(std::move(places));
    }

    // How many texts it spells.
    std::uint64_t size() const { return size_; }

    std::size_t most_bytes() const {
        std::size_t bytes = 0;
        for (const Alphabet& place : places_) {
            const auto wide = [](Letter letter) { return (letter & 0xffffff) != 0; };
            bytes += std::ranges::any_of(place, wide) ? sizeof(Letter) : 1;
        }
        return bytes;
    }

    // Of a text whose letters are in their alphabets. One that is short is padded with the least.
    std::uint64_t number(std::span<const Letter> text) const {
        std::uint64_t number = 0;
        for (std::size_t i = 0; i < counted_; ++i) {
            const Alphabet& place = places_[i];
            number *= place.size();
            if (i < text.size()) number += std::ranges::lower_bound(place, text[i]) - place.begin();
        }
        return number;
    }

    // Spells number % size(), and returns the end of what it wrote.
    char* write(std::uint64_t number, char* out) const {
        number %= size_;
        random::Sequence random({number, random::Stream::text, 0});
        std::uint64_t unit = size_;
        for (std::size_t i = 0; i < places_.size(); ++i) {
            const Alphabet& place = places_[i];
            if (i < counted_) unit /= place.size();
            const std::size_t digit =
                i < counted_ ? number / unit % place.size() : random.below(place.size());
            for (Letter rest = place[digit]; rest != 0; rest <<= 8)
                *out++ = static_cast<char>(rest >> 24);
        }
        return out;
    }

private:
    std::vector<Alphabet> places_;
    std::size_t counted_ = 0;
    std::uint64_t size_ = 1;
};

}  // namespace quarry::generate
