// Sentences whose words follow Zipf's law, as those of real text do.
#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "kernels/generate/text.h"

namespace quarry::generate {
namespace {

bool ends_in_consonant_y(std::string_view stem) {
    return stem.ends_with('y') && stem.find_last_of("aeiou") != stem.size() - 2;
}

std::string with_ending(std::string_view stem, std::string_view ending) {
    const std::string_view shortened = stem.substr(0, stem.size() - 1);
    if (ending == "s") {
        const bool hisses = stem.ends_with('s') || stem.ends_with('x') || stem.ends_with("ch") ||
                            stem.ends_with("sh");
        if (ends_in_consonant_y(stem)) return std::string(shortened) + "ies";
        return std::string(stem) + (hisses ? "es" : "s");
    }
    if (ending == "ed" && ends_in_consonant_y(stem)) return std::string(shortened) + "ied";
    const bool drops_e = (ending == "ed" || ending == "ing") && stem.ends_with('e');
    return std::string(drops_e ? shortened : stem) += ending;
}

class Vocabulary {
public:
    // Stems take turns by their place in their lists, and a form comes later than its stem.
    Vocabulary() {
        struct Forms {
            WordList list;
            std::string_view ending;
            std::size_t spacing;
        };
        std::multiset<std::pair<std::size_t, std::string>> ranked;
        for (const Forms forms : {Forms{WordList::particles, "", 1},
                                  {WordList::nouns, "", 4},
                                  {WordList::verbs, "", 6},
                                  {WordList::verbs, "ed", 8},
                                  {WordList::nouns, "s", 9},
                                  {WordList::adjectives, "", 12},
                                  {WordList::verbs, "ing", 14},
                                  {WordList::verbs, "s", 16},
                                  {WordList::adjectives, "ly", 30}}) {
            std::size_t rank = (forms.spacing - 1) * 10;
            for (const std::string_view stem : entries(forms.list))
                ranked.emplace(rank += forms.spacing, with_ending(stem, forms.ending));
        }
        std::set<std::string_view> seen;
        std::uint64_t total = 0;
        for (const auto& [rank, word] : ranked) {
            if (word.size() > kLongestVocable || !seen.insert(word).second) continue;
            words_.push_back(word);
            bounds_.push_back(total += (std::uint64_t{1} << 40) / words_.size());
        }
    }

    std::string_view draw(random::Sequence& random) const {
        return words_[std::ranges::upper_bound(bounds_, random.below(bounds_.back())) -
                      bounds_.begin()];
    }

private:
    std::vector<std::string> words_;
    std::vector<std::uint64_t> bounds_;
};

}  // namespace

char* write_sentence(random::Sequence& random, std::uint64_t count, char* out) {
    static const Vocabulary vocabulary;
    char* const start = out;
    for (std::uint64_t i = 0; i < count; ++i) {
        out = std::ranges::copy(vocabulary.draw(random), out).out;
        *out++ = i + 1 < count ? ' ' : '.';
    }
    if (count > 0) *start += 'A' - 'a';
    return out;
}

}  // namespace quarry::generate
