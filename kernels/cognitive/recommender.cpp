#include "kernels/cognitive/recommender.h"

#include <cmath>
#include <cstdlib>
#include <memory>

namespace quarry::cognitive {
namespace {

// A weight for each row. calloc leaves the pages of rows that neither column has untouched.
class RowWeights {
public:
    explicit RowWeights(std::size_t rows)
        : weights_(static_cast<float*>(std::calloc(rows + 1, sizeof(float))), std::free) {
        if (!weights_) throw std::bad_alloc();
    }

    void add(std::span<const RowNumber> rows, double weight) {
        for (const RowNumber row : rows) weights_.get()[row] += static_cast<float>(weight);
    }
    double sum(std::span<const RowNumber> rows) const {
        double total = 0;
        for (const RowNumber row : rows) total += weights_.get()[row];
        return total;
    }

private:
    std::unique_ptr<float, void (*)(void*)> weights_;
};

template <typename Visit>
void for_each_token(const ColumnPostings& column, Executor& executor, const Visit& visit) {
    for (std::size_t token = 0, work = 0; token < column.size(); ++token) {
        visit(token, column[token]);
        work += 1 + column[token].size();
        if (work < kMiB) continue;
        executor.checkpoint();
        work = 0;
    }
}

}  // namespace

void ColumnPostings::add(std::span<const RowNumber> rows) {
    rows_.insert(rows_.end(), rows.begin(), rows.end());
    ends_.push_back(rows_.size());
    for (const RowNumber row : rows) row_limit_ = std::max(row_limit_, row + 1);
}

std::vector<double> score_items(const ColumnPostings& peers, std::size_t token,
                                const ColumnPostings& items, Executor& executor) {
    using Rows = std::span<const RowNumber>;
    constexpr int kPower = 5;  // which leaves most of the vote to some dozens of peers
    const std::size_t limit = std::max(peers.row_limit(), items.row_limit());
    std::vector<double> scores(items.size());

    RowWeights own(limit);
    own.add(peers[token], 1);
    RowWeights shared(limit);
    RowWeights all(limit);
    for_each_token(items, executor, [&](std::size_t item, Rows rows) {
        if (rows.empty()) return void(scores[item] = kLeftOut);
        const double weight = 1 / std::sqrt(static_cast<double>(rows.size()));
        all.add(rows, weight);
        if (own.sum(rows) == 0) return;
        scores[item] = kLeftOut;
        shared.add(rows, weight);
    });

    // Peers that have nothing new to offer do no harm: they only lower every score alike.
    std::vector<double> nearness(peers.size());
    for_each_token(peers, executor, [&](std::size_t peer, Rows rows) {
        const double overlap = peer == token ? 0 : shared.sum(rows);
        if (overlap > 0) nearness[peer] = overlap / std::sqrt(all.sum(rows));
    });
    const double nearest = std::ranges::max(nearness);
    if (nearest == 0) return scores;
    RowWeights votes(limit);
    double total = 0;
    for_each_token(peers, executor, [&](std::size_t peer, Rows rows) {
        if (nearness[peer] == 0) return;
        const double vote = std::pow(nearness[peer] / nearest, kPower);
        votes.add(rows, vote);
        total += vote;
    });
    for_each_token(items, executor, [&](std::size_t item, Rows rows) {
        if (scores[item] != kLeftOut) scores[item] = votes.sum(rows) / total;
    });
    return scores;
}

}  // namespace quarry::cognitive
