#include "kernels/cognitive/word2vec.h"

#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>

#include "kernels/core/mix.h"
#include "kernels/core/random.h"
#include "kernels/vector/distance.h"

namespace quarry::cognitive {
namespace {

constexpr std::uint32_t kStartStream = 2000;
constexpr std::uint32_t kStrangerStream = 2001;
constexpr std::uint32_t kShuffleStream = 2002;
constexpr std::uint32_t kNegativeStream = 2003;

// word2vec's own: the rate falls in a straight line.
constexpr double kFirstRate = 0.025;
constexpr double kLastRate = 0.0001;

// All steps of a sentence start from the same vectors, and overshoot if their sum is large. So the
// rate is less for a sentence that is longer than word2vec's window.
constexpr float kWindow = 10;

// The noise of the steps grows with the vectors, and so they would grow without end. Weight decay
// stops that. A short training has no need of it, and gets less.
constexpr double kDecay = 0.01;
constexpr double kFullDecaySteps = 3e6;

// Averaging divides a thread's progress on the hot tokens by the number of threads, so each must
// have enough steps to converge by itself.
constexpr std::uint64_t kMinThreadSteps = 2'000'000;

// A thread's share of a round, in floats of input vectors: about 2 ms, ten times its merge.
constexpr std::size_t kTaskFloats = 4 * kMiB;

// A hot token has this share of all occurrences, and the copies fit a second-level cache.
constexpr std::size_t kHotShare = 1024;
constexpr std::size_t kHotBytes = kMiB;

// How much of each neighbour a bin takes in. Nothing else tells the model that bins have an order.
constexpr float kNeighbourWeight = 0.3F;

std::size_t stride_of(const Spec& spec) {
    return round_up<std::size_t>(spec.dimensions, kLineFloats);
}

unsigned threads_for(const Spec& spec, unsigned most) {
    return static_cast<unsigned>(
        std::clamp<std::uint64_t>(spec.occurrences * spec.epochs / kMinThreadSteps, 1, most));
}

template <typename Word>
std::vector<std::span<Word>> records_of(std::span<Word> words) {
    std::vector<std::span<Word>> records;
    while (!words.empty()) {
        const std::size_t length = words.front() / sizeof(Word);
        if (length >= words.size()) throw std::length_error("a record is longer than its tile");
        records.push_back(words.subspan(1, length));
        words = words.subspan(1 + length);
    }
    return records;
}

// Calls task(i) for every i, with a checkpoint every few milliseconds.
template <typename Task>
void for_each_in_turns(std::size_t count, std::size_t floats_each, Executor& executor,
                       const Task& task) {
    executor.run_slices(count, {ceil_div(256 * kKiB, floats_each), 16},
                        [&](std::size_t begin, std::size_t end) {
                            for (std::size_t i = begin; i < end; ++i) task(i);
                        });
}

}  // namespace

// Small tables need many steps whatever their size, and sparse ones some hundreds for each token.
// More than 100 epochs learn a small table by heart.
std::uint32_t default_epochs(std::uint64_t occurrences, std::uint64_t tokens) {
    const std::uint64_t each = std::max<std::uint64_t>(occurrences, 1);
    const std::uint64_t small = std::min<std::uint64_t>(3'000'000 / each, 100);
    const std::uint64_t sparse = std::min<std::uint64_t>(500 * tokens / each, 50);
    return static_cast<std::uint32_t>(std::max({small, sparse, std::uint64_t{5}}));
}

// SplitMix64, started from a counted value: Philox for every draw would cost a tenth of training.
class Trainer::RandomGenerator {
public:
    RandomGenerator(const Spec& spec, std::uint32_t stream, std::uint64_t row)
        : state_(random::words({spec.seed, static_cast<random::Stream>(stream), row}, 0).first) {}

    std::uint64_t next() { return mix(state_ += kMixStep); }

    // For n below 2^32.
    std::size_t below(std::size_t n) { return (next() >> 32) * n >> 32; }

    template <typename T>
    void shuffle(std::span<T> values) {
        for (std::size_t i = values.size(); i > 1; --i) std::swap(values[i - 1], values[below(i)]);
    }

    TokenId draw(std::span<const Cell> cells) {
        const std::uint64_t bits = next();
        const auto own = static_cast<TokenId>((bits >> 32) * cells.size() >> 32);
        return static_cast<std::uint32_t>(bits) < cells[own].threshold ? own : cells[own].other;
    }

private:
    std::uint64_t state_;
};

std::size_t Trainer::bytes(const Spec& spec, std::size_t tokens, unsigned threads) {
    constexpr std::size_t kBookkeeping = 32;  // the alias table, and its making
    const std::size_t vector = stride_of(spec) * sizeof(float);
    const std::size_t copies = std::min(kHotBytes, tokens * 2 * vector);
    return tokens * (2 * vector + kBookkeeping) +
           threads_for(spec, threads) * (copies + (kMaxSentence + 1) * vector);
}

Trainer::Trainer(const Spec& spec, std::span<const std::uint32_t> counts, Executor& executor)
    : spec_(spec),
      stride_(stride_of(spec)),
      threads_(threads_for(spec, executor.width())),
      decay_(static_cast<float>(
          kDecay *
          std::min(1.0, static_cast<double>(spec.occurrences * spec.epochs) / kFullDecaySteps))),
      vectors_(counts.size(), 2 * stride_) {
    for_each_in_turns(counts.size(), 2 * stride_, executor, [&](std::size_t token) {
        std::fill_n(vectors_[token], 2 * stride_, 0.0F);
        randomize({vectors_[token], spec.dimensions}, kStartStream, token);
    });
    weigh_negatives(counts, executor);
    choose_hot(counts);
    for (unsigned thread = 0; thread < threads_; ++thread) {
        copies_.emplace_back(threads_ > 1 ? hot_.size() : 0, 2 * stride_);
        scratch_.emplace_back(kMaxSentence + 1, stride_);
    }
}

void Trainer::randomize(std::span<float> vector, std::uint32_t stream, std::uint64_t row) const {
    RandomGenerator rng(spec_, stream, row);
    const float unit = 0x1p-31F / static_cast<float>(vector.size());
    for (float& value : vector) {
        value = static_cast<float>(static_cast<std::int32_t>(rng.next()) | 1) * unit;
    }
}

// By the count to the power of 3/4, from square roots, which round alike everywhere.
void Trainer::weigh_negatives(std::span<const std::uint32_t> counts, Executor& executor) {
    std::vector<double> shares(counts.size());
    std::ranges::transform(counts, shares.begin(),
                           [](double count) { return std::sqrt(count * std::sqrt(count)); });
    const double mean =
        std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(shares.size());
    executor.checkpoint();

    cells_.resize(counts.size());
    std::vector<TokenId> small;
    std::vector<TokenId> large;
    for (TokenId token = 0; token < counts.size(); ++token) {
        cells_[token] = {0, token};
        ((shares[token] /= mean) < 1 ? small : large).push_back(token);
    }
    executor.checkpoint();
    while (!small.empty() && !large.empty()) {
        const TokenId filled = small.back();
        const TokenId giver = large.back();
        small.pop_back();
        cells_[filled] = {static_cast<std::uint32_t>(std::max(shares[filled], 0.0) * 0x1p32),
                          giver};
        shares[giver] -= 1 - shares[filled];
        if (shares[giver] >= 1) continue;
        large.pop_back();
        small.push_back(giver);
    }
}

void Trainer::choose_hot(std::span<const std::uint32_t> counts) {
    const std::uint64_t least = ceil_div<std::uint64_t>(spec_.occurrences, kHotShare);
    for (TokenId token = 0; token < counts.size(); ++token) {
        if (counts[token] >= least) hot_.push_back(token);
    }
    std::ranges::stable_sort(hot_, std::greater(), [&](TokenId token) { return counts[token]; });
    hot_.resize(std::min(hot_.size(), kHotBytes / (2 * stride_ * sizeof(float))));
    hot_places_.assign(counts.size(), kCold);
    for (std::uint16_t place = 0; const TokenId token : hot_) hot_places_[token] = place++;
}

std::vector<Trainer::Sentence> Trainer::shuffled(std::span<std::uint32_t> rows) {
    RandomGenerator rng(spec_, kShuffleStream, seen_);
    std::vector<Sentence> sentences;
    for (std::span<TokenId> row : records_of(rows)) {
        if (row.size() < 2) throw std::length_error("a row has no context");
        if (row.size() > kMaxSentence) rng.shuffle(row);
        for (std::size_t parts = ceil_div(row.size(), kMaxSentence); parts > 0; --parts) {
            row = row.subspan(sentences.emplace_back(row.first(row.size() / parts)).size());
        }
    }
    rng.shuffle(std::span(sentences));
    return sentences;
}

void Trainer::learn(std::span<std::uint32_t> rows, Executor& executor) {
    const std::vector<Sentence> sentences = shuffled(rows);
    const std::size_t rounds = ceil_div(rows.size() * stride_, threads_ * kTaskFloats);
    const auto total = static_cast<double>(spec_.occurrences * spec_.epochs);
    for (std::size_t round = 0, first = 0, end = 0; round < rounds; ++round, first = end) {
        executor.checkpoint();
        end = sentences.size() * (round + 1) / rounds;
        const auto own = std::span(sentences).subspan(first, end - first);
        const auto rate = static_cast<float>(
            std::max(kLastRate, kFirstRate * (1 - static_cast<double>(seen_) / total)));
        const auto threads = static_cast<unsigned>(std::min<std::size_t>(threads_, own.size()));
        executor.run(threads, [&](std::size_t thread) {
            const std::size_t begin = own.size() * thread / threads;
            run_task(own.subspan(begin, own.size() * (thread + 1) / threads - begin),
                     static_cast<unsigned>(thread), rate);
        });
        if (threads_ > 1 && threads > 0) merge(threads, executor);
        const std::uint64_t before = seen_;
        for (const Sentence sentence : own) seen_ += sentence.size();
        executor.credit(seen_ - before);
    }
}

// Each sentence is looked up one step early, so that its cold vectors are on their way.
void Trainer::run_task(std::span<const Sentence> sentences, unsigned thread, float rate) {
    const Matrix& copies = copies_[thread];
    for (std::size_t place = 0; threads_ > 1 && place < hot_.size(); ++place) {
        std::copy_n(vectors_[hot_[place]], 2 * stride_, copies[place]);
    }
    const auto locate = [&](TokenId token, std::size_t first_needed) {
        const std::uint16_t place = hot_places_.at(token);
        if (place != kCold) return threads_ > 1 ? copies[place] : vectors_[token];
        for (std::size_t i = first_needed; i < 2 * stride_; i += kLineFloats) {
            __builtin_prefetch(vectors_[token] + i, 1, 2);
        }
        return vectors_[token];
    };

    RandomGenerator rng(spec_, kNegativeStream, seen_ + thread);
    std::array<std::array<float*, kMaxSentence>, 2> tokens;
    std::array<TrainingStep, 2> steps;
    for (std::size_t i = 0; i <= sentences.size(); ++i) {
        constexpr std::size_t kLead = 4;
        if (i + kLead < sentences.size()) {
            __builtin_prefetch(&sentences[i + kLead].front());
            __builtin_prefetch(&sentences[i + kLead].back());
        }
        if (i < sentences.size()) {
            const auto own = std::span(tokens[i % 2]).first(sentences[i].size());
            for (std::size_t j = 0; j < own.size(); ++j) own[j] = locate(sentences[i][j], 0);
            const float step = rate * std::min(1.0F, kWindow / static_cast<float>(own.size()));
            TrainingStep& training =
                steps[i % 2] = {own, {}, stride_, step, 1 - step * decay_, scratch_[thread][0]};
            for (float*& negative : training.negatives)
                negative = locate(rng.draw(cells_), stride_);
        }
        if (i > 0) take_step(steps[(i - 1) % 2]);
    }
}

void Trainer::merge(unsigned threads, Executor& executor) {
    const std::size_t width = 2 * stride_;
    const float share = 1 / static_cast<float>(threads);
    const auto merge_range = [&](std::size_t begin, std::size_t end) {
        for (std::size_t place = begin; place < end; ++place) {
            float* mean = vectors_[hot_[place]];
            std::fill_n(mean, width, 0.0F);
            for (unsigned thread = 0; thread < threads; ++thread) {
                const float* copy = copies_[thread][place];
                for (std::size_t i = 0; i < width; ++i) mean[i] += share * copy[i];
            }
        }
    };
    executor.run_ranges(hot_.size(), ceil_div(32 * kKiB, width * threads), merge_range);
}

// What makes output vectors as long as input vectors, which take the larger steps. Tokens are in no
// meaningful order, so the first are a fair sample.
float Trainer::output_scale() const {
    double inputs = 0;
    double outputs = 0;
    for (std::size_t token = 0; token < std::min(cells_.size(), 8 * kMiB / stride_); ++token) {
        const Vector input(vectors_[token], stride_);
        const Vector output(vectors_[token] + stride_, stride_);
        inputs += inner_product(input, input);
        outputs += inner_product(output, output);
    }
    return outputs > 0 ? static_cast<float>(std::sqrt(inputs / outputs)) : 0;
}

// Input vectors alone make tokens similar that stand in for each other. With the output vectors
// added, so are tokens that occur together, which is what relates one column to another.
void Trainer::finish(std::span<const Adjacent> bins, Executor& executor) {
    const float scale = output_scale();
    for_each_in_turns(cells_.size(), 2 * stride_, executor, [&](std::size_t token) {
        float* vector = vectors_[token];
        for (std::size_t i = 0; i < stride_; ++i) {
            vector[stride_ + i] = vector[i] += scale * vector[stride_ + i];
        }
    });
    std::map<TokenId, float> weights;
    for (const Adjacent& pair : bins) {
        executor.checkpoint();
        for (const auto& [own, other] :
             {std::pair(pair.lower, pair.upper), std::pair(pair.upper, pair.lower)}) {
            if (own >= cells_.size() || other >= cells_.size())
                throw std::out_of_range("no such bin");
            weights[own] += kNeighbourWeight;
            for (std::size_t i = 0; i < stride_; ++i) {
                vectors_[own][i] += kNeighbourWeight * vectors_[other][stride_ + i];
            }
        }
    }
    for (const auto& [token, weight] : weights) {
        for (float& value : std::span(vectors_[token], stride_)) value /= 1 + weight;
    }
}

void Trainer::average(std::span<const std::uint32_t> lists, std::span<float> means,
                      Executor& executor) const {
    const std::size_t dimensions = spec_.dimensions;
    const std::vector<std::span<const std::uint32_t>> records = records_of(lists);
    if (records.size() * dimensions > means.size()) throw std::length_error("too many lists");
    for (const std::span<const std::uint32_t> record : records) {
        const auto unknown = [&](TokenId token) { return token >= cells_.size(); };
        if (record.empty() || std::ranges::any_of(record.subspan(1), unknown)) {
            throw std::out_of_range("no such token");
        }
    }
    const std::size_t cost = dimensions * (1 + lists.size() / (records.size() + 1));
    for_each_in_turns(records.size(), cost, executor, [&](std::size_t list) {
        const std::span<float> mean = means.subspan(list * dimensions, dimensions);
        const std::span<const TokenId> tokens = records[list].subspan(1);
        if (tokens.empty()) return randomize(mean, kStrangerStream, records[list].front());
        std::ranges::fill(mean, 0.0F);
        for (const TokenId token : tokens) {
            const float* vector = vectors_[token];
            for (std::size_t i = 0; i < dimensions; ++i) mean[i] += vector[i];
        }
        for (float& value : mean) value /= static_cast<float>(tokens.size());
    });
}

}  // namespace quarry::cognitive
