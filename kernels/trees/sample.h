// The rows that the host keeps, to draw tests from and to try offspring on before a pass does.
#pragma once

#include <array>
#include <bit>
#include <mutex>
#include <unordered_map>

#include "kernels/trees/tile.h"
#include "kernels/trees/tree.h"

namespace quarry::trees {

inline constexpr std::uint32_t kMaxSampleRows = 16384;

// Some of the sample's rows.
class RowSet {
public:
    explicit RowSet(std::size_t words) : size_(words) { std::ranges::fill(bits(), 0); }

    // Those of `rows` on one side of a test.
    RowSet(const RowSet& rows, const Test& test, bool left) : size_(rows.size_) {
        const std::uint64_t flip = left ? 0 : ~std::uint64_t{0};
        const std::uint64_t* marks = test.sample_left.data();
        for (std::size_t i = 0, n = size_; i < n; ++i) bits_[i] = rows.bits_[i] & (marks[i] ^ flip);
    }

    std::span<std::uint64_t> bits() { return std::span(bits_).first(size_); }
    std::span<const std::uint64_t> bits() const { return std::span(bits_).first(size_); }

    // Of the rows from `first` up to `end`.
    std::uint32_t count(std::uint32_t first, std::uint32_t end) const;

    // The first row from `row` on, or kMaxSampleRows.
    std::uint32_t next(std::uint32_t row) const;

    // Calls visit(row) in order, for all of them or for those from `first` up to `end`.
    template <typename Visit>
    void for_each(const Visit& visit) const {
        for_each(0, 64 * size_, visit);
    }
    template <typename Visit>
    void for_each(std::uint32_t first, std::uint32_t end, const Visit& visit) const {
        std::uint64_t wanted = from_bit(first);
        for (std::uint32_t i = first / 64; 64 * i < end; ++i, wanted = kAllBits) {
            if (64 * (i + 1) > end) wanted &= until_bit(end);
            for (std::uint64_t rest = bits_[i] & wanted; rest != 0; rest &= rest - 1) {
                visit(64 * i + static_cast<std::uint32_t>(std::countr_zero(rest)));
            }
        }
    }

private:
    static constexpr std::uint64_t kAllBits = ~std::uint64_t{0};

    // The bits of the first and of the last word of a range that is not empty.
    static std::uint64_t from_bit(std::uint32_t first) { return kAllBits << first % 64; }
    static std::uint64_t until_bit(std::uint32_t end) { return kAllBits >> (0 - end) % 64; }

    std::size_t size_;
    std::array<std::uint64_t, kMaxSampleRows / 64> bits_;
};

// Rows come by class, and within one in the order of their hashes, which is a random order.
class Sample {
public:
    // The place of a row's value among the sample's distinct values, or its category.
    using Rank = std::uint16_t;
    static constexpr Rank kMissingRank = UINT16_MAX;

    struct Class {
        std::uint32_t first = 0;
        std::uint32_t end = 0;
        double weight = 0;  // how many rows each stands for: 1 if all are here
    };

    const Problem& problem() const { return problem_; }
    std::uint32_t rows() const { return static_cast<std::uint32_t>(labels_.size()); }
    const RowSet& all() const { return all_; }
    std::size_t bytes() const {
        return 2 * planes_.size() * sizeof(Word) +
               labels_.size() * (sizeof(Word) + sizeof(double)) + classes_.size() * sizeof(Class);
    }

    // Whether it has every row.
    bool whole() const { return whole_; }
    // Whether it stands for the rows. One does not that has missed, or caught, a row which many
    // others repeat.
    bool faithful() const { return faithful_; }

    const Class& of_class(std::uint32_t label) const { return classes_[label]; }
    std::uint32_t label(std::uint32_t row) const { return labels_[row]; }
    PickedRow row(std::uint32_t row) const;

    // By row: its own weight, times the rows that it stands for.
    std::span<const double> weights() const { return weights_; }
    Planes variables() const { return {planes()[problem_.key_words()], rows()}; }

    const Rank* ranks(std::uint32_t feature) const {
        return &ranks_[std::size_t{feature} * rows()];
    }
    // Of an ordered feature: how many ranks it has, one's key, and how many are at most a key.
    std::uint32_t values(std::uint32_t feature) const {
        return static_cast<std::uint32_t>(holders_[feature].size());
    }
    Key value(std::uint32_t feature, std::uint32_t rank) const;
    std::uint32_t values_up_to(std::uint32_t feature, KeyView key) const;

    // A test that only restates another keeps that one's freedom.
    TestPtr make_test(Split split, std::optional<double> freedom = std::nullopt) const;
    RowSet reaching(TreeView tree, std::size_t node) const;

    // An estimate for the rows that these stand for. Its loss is not set.
    Summary summary_of(const RowSet& rows) const;

private:
    friend class Sampler;

    explicit Sample(const Problem& problem) : problem_(problem), classes_(problem.classes()) {}

    Planes planes() const { return {planes_.data(), rows()}; }
    void index(std::span<const Word* const> rows, Executor& executor);
    void rank(std::uint32_t feature, std::span<const Word* const> rows);

    const Problem& problem_;
    std::vector<Class> classes_;
    std::vector<std::uint32_t> labels_;
    std::vector<double> weights_;
    std::vector<Word> planes_;
    std::vector<Rank> ranks_;
    std::vector<std::vector<std::uint16_t>> holders_;  // a row for each rank of each feature
    RowSet all_{0};
    bool whole_ = true;
    bool faithful_ = true;
};

// Where a row's words were as the backend sent it, and the numbers that it gave to categories and
// classes as they came. The final numbers depend on no order of reading.
struct Recoding {
    std::uint32_t sent_words = 0;  // without the class
    std::vector<std::uint32_t> sent_planes;
    std::vector<std::vector<Word>> numbers;  // by plane; empty for one that stays as it is
    std::vector<Word> labels;
};

// Makes tiles from the rows as they were sent, and draws the sample on the way: of each class, the
// distinct rows with the least hashes, each as often as its repeats deserve.
class Sampler {
public:
    explicit Sampler(const Problem& problem);

    // An upper bound for it and its sample together.
    static std::size_t bytes(const Problem& problem);

    // Returns how many of kMaxCopyBytes it wrote. Several threads may call it at once.
    std::size_t make_tile(std::span<const Word> sent, const Recoding& recoding,
                          std::span<std::byte> out);

    Sample finish(Executor& executor);

private:
    struct Drawn {
        std::uint64_t repeats = 0;
        std::vector<Word> words;
    };
    struct Class {
        std::uint32_t quota = 0;
        std::uint64_t limit = UINT64_MAX;  // of the hashes that are wanted
        std::unordered_map<std::uint64_t, Drawn> drawn;

        std::vector<std::uint64_t> trim();
    };

    void write_variables(std::span<const Word> sent, std::size_t stride,
                         std::span<const std::uint32_t> targets, Word* planes,
                         std::size_t rows) const;
    void draw(Class& from, std::uint64_t hash, Planes planes, std::uint32_t row);

    const Problem& problem_;
    std::vector<Class> classes_;
    std::mutex mutex_;  // guards the classes
};

}  // namespace quarry::trees
