#include <map>
#include <set>

#include "kernels/core/testing.h"
#include "kernels/tensor/input_checks.h"
#include "kernels/tensor/pair_testing.h"

namespace quarry::tensor {
namespace {

using namespace std::string_literals;
using Terms = std::map<std::string, double>;

Terms terms_of(std::string_view text, std::optional<int> order = {}) {
    Progress progress;
    const Tree tree = parse_tree(text, progress);
    Terms terms;
    Expansion(tree, order)
        .visit([&](std::string_view term, double product) { terms[std::string(term)] += product; },
               progress);
    return terms;
}

Tensor tensor_of(std::string_view text) {
    Progress progress;
    const Tree tree = parse_tree(text, progress);
    return Tensor(Expansion(tree, {}).sum(progress).normalize(progress));
}

// A tree, with the definition of its terms taken word for word.
struct Model {
    std::string word;
    double weight = 1;
    std::vector<Model> children = {};

    static Model draw(std::mt19937_64& random, int leaves, double unit) {
        static const std::array<std::string, 6> kWords{"a", "ab", "a!", "\"A b\"", "é", "z"};
        if (leaves == 1 && random() % 4 != 0) {
            return {kWords[random() % kWords.size()], static_cast<double>(1 + random() % 3) * unit};
        }
        Model node;
        for (int some = 0; leaves > 0; leaves -= some) {
            some = static_cast<int>(1 + random() % leaves);
            node.children.push_back(draw(random, some, unit));
        }
        return node;
    }

    std::string shuffled_text(std::mt19937_64& random) {
        if (children.empty()) return concat(word, ':', weight);
        std::ranges::shuffle(children, random);
        std::string text = "(";
        for (Model& child : children) text += child.shuffled_text(random) + " ";
        return text + ")";
    }

    // Takes a bit of `subset` for each leaf.
    std::string induced(unsigned& subset, double& product) const {
        if (children.empty()) {
            if (std::exchange(subset, subset / 2) % 2 == 0) return "";
            product *= weight;
            return word;
        }
        std::multiset<std::string> parts;
        for (const Model& child : children) parts.insert(child.induced(subset, product));
        parts.erase("");
        std::string text;
        for (const std::string& part : parts) text += (text.empty() ? "" : " ") + part;
        return parts.size() < 2 ? text : "(" + text + ")";
    }
};

TEST(Expansion, GivesTheSubtreeThatEachSubsetInduces) {
    std::mt19937_64 random(1);
    for (int round = 0; round < 400; ++round) {
        const int leaves = 1 + round % 10;
        const int order = static_cast<int>(1 + random() % 11);
        Model model = Model::draw(random, leaves, 1);
        Terms expected;
        for (unsigned subset = 1; subset < 1U << leaves; ++subset) {
            if (std::popcount(subset) > order) continue;
            unsigned bits = subset;
            double product = 1;
            const std::string term = model.induced(bits, product);
            expected[term] += product;
        }
        const std::string text = model.shuffled_text(random);
        ASSERT_EQ(terms_of(text, order), expected) << text << " at order " << order;
    }
}

TEST(Expansion, ChildOrderChangesNoBit) {
    std::mt19937_64 random(2);
    for (int round = 0; round < 300; ++round) {
        Model model = Model::draw(random, 1 + round % 10, 0.37);
        const std::string one = model.shuffled_text(random);
        const std::string other = model.shuffled_text(random);
        ASSERT_EQ(binary_form(tensor_of(one).view()), binary_form(tensor_of(other).view()))
            << one << " and " << other;
    }
}

TEST(TreeText, AStringIsAWordIfItCouldBeWrittenAsOne) {
    EXPECT_EQ(terms_of(R"(Man "man" "Man" "" "a b" "a:1" "a""b" "a\"b" "c\d" "c\\d" c\d "C\d")", 1),
              (Terms{{"man", 2},
                     {R"("Man")", 1},
                     {R"("")", 1},
                     {R"("a b")", 1},
                     {R"("a:1")", 1},
                     {R"("a\"b")", 2},
                     {R"(c\d)", 3},
                     {R"("C\\d")", 1}}));
}

TEST(TreeText, AnySpaceSeparates) {
    EXPECT_EQ(terms_of("\ufeff(a\u00a0b)\r\n\tc\u3000d\u2028"), terms_of("(a b)c d"));
}

// The published XXH3-64 of nothing, and a digest of the case table that format version 1 has.
TEST(TensorFormat, PinsTheHashTheCaseTableAndTheFilter) {
    EXPECT_EQ(hash_of(""), 0x2d06800538d394c2U);
    std::string changes;
    for (char32_t code = 0; code <= 0x10ffff; ++code) {
        const char32_t lower = lower_case(code);
        if (lower == code) continue;
        ASSERT_EQ(lower_case(lower), lower);
        changes += concat(std::uint32_t{code}, '>', std::uint32_t{lower}, ' ');
    }
    EXPECT_EQ(hash_of(changes), 0xf8941865acb4c5c7U);

    // Of 64 bits, the top six of 0x40000000 + i * 0x50000000 name 16, 36 and 56.
    const Tensor tensor(std::vector<Term>{{0x4000000050000000, 1}});
    const Filter filter = tensor.view().filter;
    EXPECT_EQ(std::vector(filter.words, filter.words + filter.size),
              (std::vector<std::uint32_t>{1U << 16, 1U << 4 | 1U << 24}));
}

TEST(TensorSum, AddsEqualTermsInTheirOrderOfArrival) {
    std::mt19937_64 random(3);
    for (const Hash mask : {~Hash{0}, Hash{0xfff}, Hash{0x8000800080008003}, Hash{0}}) {
        Progress progress;
        Sum sum;
        std::map<Hash, double> totals;
        for (int i = 0; i < 30000; ++i) {
            const Term term{random() & mask, 0.1 * static_cast<double>(random() % 7) - 0.3};
            sum.add(term, progress);
            totals[term.hash] += term.coefficient;
        }
        std::vector<Term> expected;
        for (const auto& [hash, total] : totals) {
            if (total != 0) expected.push_back({hash, total});
        }
        EXPECT_TRUE(std::ranges::equal(sum.settle(progress), expected)) << mask;
    }
}

TEST(TensorMatch, EveryMethodGivesTheSameBitsInEitherOrder) {
    testing::on_each_instruction_set([] {
        std::mt19937_64 random(4);
        const std::array<Hash, 4> masks{~Hash{0}, 0x3ff, 0xff80000000000000, 0x80000000000000ff};
        for (int round = 0; round < 600; ++round) {
            const std::uint32_t a_size = random() % (round % 3 == 0 ? 3000 : 40);
            const std::uint32_t b_size = random() % (round % 5 < 2 ? 3000 : 40);
            const auto [a, b] =
                random_pair(random, a_size, b_size, random() % (std::min(a_size, b_size) + 1),
                            masks[round % 4]);
            const double expected = plain_merge(a.view(), b.view());
            for (const auto method : {match_by_merge, match_by_filter, match}) {
                ASSERT_EQ(method(a.view(), b.view()), expected) << round;
                ASSERT_EQ(method(b.view(), a.view()), expected) << round;
                ASSERT_EQ(method(a.view(), a.view()), a.view().squared_norm) << round;
            }
        }
    });
}

View with_filter(View tensor, std::vector<std::uint32_t>& words) {
    for (const Hash hash : std::span(tensor.hashes, tensor.size)) Filter::add(words, hash);
    tensor.filter = {words.data(), static_cast<std::uint32_t>(words.size())};
    return tensor;
}

TEST(TensorFilter, FarTooSmallChangesNoScore) {
    std::mt19937_64 random(5);
    const auto [a, b] = random_pair(random, 5000, 5000, 500);
    for (const std::size_t size : {1, 3, 100}) {
        std::vector<std::uint32_t> words(size);
        const View crowded = with_filter(b.view(), words);
        int passed = 0;
        int found = 0;
        for (const Hash hash : std::span(a.view().hashes, a.view().size)) {
            passed += crowded.filter.may_hold(hash) ? 1 : 0;
            found += find(crowded, hash) ? 1 : 0;
        }
        EXPECT_GT(passed, 4500);
        EXPECT_EQ(found, 500);
        EXPECT_EQ(match_by_filter(a.view(), crowded), plain_merge(a.view(), b.view()));
    }
}

// (1 - e^(-kn/m))^k, to within four standard errors and 2% for the filter's own luck.
TEST(TensorFilter, FalsePositivesFollowTheFormula) {
    constexpr int kTerms = 100000;
    constexpr int kTrials = 400000;
    std::vector<Term> terms(kTerms);
    for (int i = 0; i < kTerms; ++i) terms[i] = {hash_of("in" + std::to_string(i)), 1};
    const Tensor tensor(terms);
    for (const int bits : {2, 4, 8, 16}) {
        std::vector<std::uint32_t> words(kTerms * bits / 32);
        const Filter filter =
            (bits == 16 ? tensor.view() : with_filter(tensor.view(), words)).filter;
        int passed = 0;
        for (int i = 0; i < kTrials; ++i) {
            passed += filter.may_hold(hash_of("out" + std::to_string(i))) ? 1 : 0;
        }
        const double expected = kTrials * std::pow(1 - std::exp(-3.0 / bits), 3);
        EXPECT_NEAR(passed, expected, 4 * std::sqrt(expected) + 0.02 * expected) << bits;
    }
}

TEST(TensorInput, AnyCoefficientSurvivesBothForms) {
    std::mt19937_64 random(6);
    std::vector<Term> terms{{0, 5e-324}, {1, -2.2250738585072014e-308}, {~Hash{0}, 1}};
    while (terms.size() < 5000) {
        const auto real = bits_as<double>(random());
        if (std::abs(real) < 1e140) terms.push_back({random(), real});
    }
    EXPECT_NO_THROW(check_tensor(Tensor(terms)));
}

TEST(TensorInput, HardCasesAreReadOrRefused) {
    for (const std::string& good :
         {std::string(256, '(') + "a" + std::string(256, ')'), "a:1e308"s, "a:5e-324"s,
          "a:1e-200 b:1e-200"s, "a\\ \"\\\\\""s, "\0"s, "Ⱥ İ \U00010400"s}) {
        EXPECT_EQ(check_input(good), 1) << good;
    }
    for (const std::string& bad :
         {""s, std::string(100000, '('), "a:1e308 b:1e308"s, "a:1e308 a:1e308"s, "\"\\"s, "a\xc3"s,
          "\xc0\xa0"s, "\xed\xa0\x80"s, "\xf4\x90\x80\x80"s, "\xe0\x80\xa8"s,
          "1:{0000000000000000:1e-170}"s, "\0\0\0\1\xff\xff\xff\xff"s}) {
        EXPECT_EQ(check_input(bad), 0) << bad.substr(0, 40);
    }
}

TEST(TensorInput, DamagedInputIsReadOrRefused) {
    std::mt19937_64 random(7);
    const std::string tree = R"(((Émile man:2) ate:1e-3 ("New \"York" food)))";
    const Tensor tensor = tensor_of("a b:3");
    for (const std::string& whole : {tree, text_form(tensor.view()), binary_form(tensor.view())}) {
        int accepted = 0;
        for (int round = 0; round < 1500; ++round) {
            std::string bytes = whole;
            bytes.replace(random() % bytes.size(), random() % 3, random() % 3,
                          whole[random() % whole.size()]);
            accepted += check_input(bytes);
        }
        EXPECT_GT(accepted, 100);
        EXPECT_LT(accepted, 1400);
    }
}

}  // namespace
}  // namespace quarry::tensor
