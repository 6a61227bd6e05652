// Plain text as terms: its words, their trigrams, and pairs of nearby words.
//
// Tensors that are made here get stored, so the format version pins the ranges of characters, the
// weights and the hashes.
#pragma once

#include <string>
#include <string_view>

#include "kernels/tensor/sum.h"

namespace quarry::tensor {

// Splits text into lower-case words without accents.
class WordSplitter {
public:
    enum class Hyphens : std::uint8_t {
        split,
        join  // with slashes and full stops, so that KX-TG6700 is KXTG6700
    };

    explicit WordSplitter(Hyphens hyphens) : hyphens_(hyphens) {}

    // Takes the next character of a text in Unicode's NFKD form.
    void add(char32_t code);

    // Ends the text. Returns its words in UTF-8, each followed by a space.
    std::string finish();

private:
    void end_word();

    Hyphens hyphens_;
    std::string words_;
    char32_t last_ = 0;       // of the open word, if there is one
    char32_t connector_ = 0;  // the mark after it, which may yet be part of it
};

// What each occurrence adds to the square of its term's coefficient.
struct TextWeights {
    double word;
    double adjacent_pair;
    double pair_across_a_word;
    bool splits_numbers;  // into trigrams
    bool damps_long_words;
};

// In prose 10:30 is unlike 10:45. In a record a number is more often a code with a typing error.
inline constexpr TextWeights kProse{0.1, 0.2, 0.05, false, true};
inline constexpr TextWeights kRecord{0.25, 0.25, 0, true, false};

// Adds a term for each occurrence in some words from a WordSplitter. A word's own term has the hash
// of its text.
void add_terms(std::string_view words, const TextWeights& weights, Sum& squares,
               Progress& progress);

// The inverse document frequency of a term that `having` of the documents have. It is positive.
inline double inverse_frequency(double having, double documents) {
    return std::log((documents + 1) / (having + 0.5));
}

}  // namespace quarry::tensor
