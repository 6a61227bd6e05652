// word2vec over rows: CBOW with negative sampling, with the whole row as every token's context.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/core/big_vector.h"
#include "kernels/core/executor.h"

namespace quarry::cognitive {

using TokenId = std::uint32_t;

inline constexpr std::size_t kNegatives = 5;

// A longer row is split into several sentences, anew in each epoch.
inline constexpr std::size_t kMaxSentence = 64;

// Vectors are padded with zeros to whole cache lines.
inline constexpr std::size_t kLineFloats = 16;

// One step of gradient descent for each token of a sentence, all against the same negatives. That
// turns the work into three small matrix products, whose second factors stay in registers.
struct TrainingStep {
    // Each points to a token's input vector, which its output vector follows. They are distinct.
    std::span<float* const> tokens;
    std::array<float*, kNegatives> negatives;
    std::size_t stride;
    float rate;
    float kept;      // the share of each token's vectors that decay leaves
    float* scratch;  // kMaxSentence + 1 vectors, aligned as the others are
};
void take_step(const TrainingStep& training);

struct Spec {
    std::uint64_t seed = 0;
    std::uint64_t occurrences = 0;  // of tokens, in one epoch
    std::uint32_t dimensions = 0;
    std::uint32_t epochs = 0;
};

std::uint32_t default_epochs(std::uint64_t occurrences, std::uint64_t tokens);

// Bins of one column that touch.
struct Adjacent {
    TokenId lower;
    TokenId upper;
};

// Rows and lists come as records, one after another: a length in bytes, and then that many.
class Trainer {
public:
    static std::size_t bytes(const Spec& spec, std::size_t tokens, unsigned threads);

    // `counts` has each token's number of rows.
    Trainer(const Spec& spec, std::span<const std::uint32_t> counts, Executor& executor);

    // A record is a row's distinct tokens, which this may reorder. With one thread, the same calls
    // give the same vectors.
    void learn(std::span<std::uint32_t> rows, Executor& executor);

    void finish(std::span<const Adjacent> bins, Executor& executor);

    // After finish(). A record is a salt and some tokens, and gets the mean of their vectors. One
    // without tokens gets a random vector that its salt decides.
    void average(std::span<const std::uint32_t> lists, std::span<float> means,
                 Executor& executor) const;

private:
    class RandomGenerator;

    // Vectors that start on a cache line.
    class Matrix {
    public:
        Matrix(std::size_t rows, std::size_t width)
            : width_(width), values_(rows * width + kLineFloats) {}
        float* operator[](std::size_t row) const {
            constexpr std::uintptr_t kLine = kLineFloats * sizeof(float);
            const auto first = round_up(reinterpret_cast<std::uintptr_t>(values_.data()), kLine);
            return reinterpret_cast<float*>(first) + row * width_;
        }

    private:
        std::size_t width_;
        BigVector<float> values_;
    };

    // Walker's alias method: a cell gives its own token below the threshold, and else the other.
    struct Cell {
        std::uint32_t threshold;
        TokenId other;
    };

    using Sentence = std::span<const TokenId>;
    static constexpr std::uint16_t kCold = UINT16_MAX;

    void weigh_negatives(std::span<const std::uint32_t> counts, Executor& executor);
    void choose_hot(std::span<const std::uint32_t> counts);
    void randomize(std::span<float> vector, std::uint32_t stream, std::uint64_t row) const;
    std::vector<Sentence> shuffled(std::span<std::uint32_t> rows);
    void run_task(std::span<const Sentence> sentences, unsigned thread, float rate);
    void merge(unsigned threads, Executor& executor);
    float output_scale() const;

    Spec spec_;
    std::size_t stride_;
    unsigned threads_;
    float decay_;
    Matrix vectors_;
    BigVector<Cell> cells_;

    // Threads that wrote to the commonest tokens in place would do little but pass cache lines
    // around. So each has copies of those, which are averaged after every round. The others are
    // shared without locks, as in word2vec: a lost step does no harm.
    std::vector<TokenId> hot_;
    BigVector<std::uint16_t> hot_places_;  // by token
    std::vector<Matrix> copies_;
    std::vector<Matrix> scratch_;

    std::uint64_t seen_ = 0;  // occurrences
};

}  // namespace quarry::cognitive
