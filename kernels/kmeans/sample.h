// A sample of the distinct rows: those whose values hash lowest under the seed. So it is the same
// in whatever order and in whatever tiles the rows come.
#pragma once

#include <atomic>
#include <unordered_map>

#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

// Distinct rows, and how often each occurred. Under cosine they are unit vectors.
struct WeightedRows {
    BigVector<float> values;
    std::vector<float> weights;
};

class Sample {
public:
    Sample(const Options& options, std::uint32_t dimensions, std::size_t capacity)
        : metric_(options.metric),
          seed_(options.seed),
          dimensions_(dimensions),
          capacity_(capacity) {}

    // What it takes, at most, once it has seen this many rows; take() included.
    std::size_t bytes(std::uint64_t rows) const;

    // The rows that may belong. Any thread may call this, also during another's add().
    struct Candidate {
        std::uint64_t hash;
        std::size_t row;
    };
    std::vector<Candidate> candidates(Matrix rows, Executor& executor) const;

    void add(Matrix rows, std::span<const Candidate> candidates);

    // Samples of parts of the rows merge by these: the lowest hashes of all are the whole's sample.
    struct HashCount {
        std::uint64_t hash;
        std::uint64_t count;
    };
    std::vector<HashCount> hash_counts() const;

    // Both are in the order of the hashes. This leaves the sample empty.
    WeightedRows take(Executor& executor);

private:
    struct Member {
        std::size_t place;
        std::uint64_t count;
    };

    void offer(std::uint64_t hash, Vector row);

    Metric metric_;
    std::uint64_t seed_;
    std::uint32_t dimensions_;
    std::size_t capacity_;
    std::unordered_map<std::uint64_t, Member> members_;  // rows with one hash count as equal
    std::vector<std::uint64_t> hashes_;  // theirs, as a heap with the highest on top
    BigVector<float> values_;
    std::atomic<std::uint64_t> highest_wanted_{UINT64_MAX - 1};
};

// A hash of vectors' bits.
std::uint64_t hash_values(std::span<const float> values, std::uint64_t seed);

}  // namespace quarry::kmeans
