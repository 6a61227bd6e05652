#include "extension/search/scorer.h"

#include "kernels/tensor/corpus.h"

namespace quarry::search {

void offer_all(const Hits& hits, Ranking& ranking) {
    for (std::size_t query = 0; query < ranking.size(); ++query) {
        for (std::size_t hit = hits.begin(query); hit < hits.end(query); ++hit)
            ranking.offer(query, hits.rank(hit), hits.payload(hit));
    }
}

Ranking& Scorer::ranking() {
    if (ranking_) return *ranking_;
    const Spec& spec = arguments_.spec;
    ranking_ =
        std::make_unique<Ranking>(spec, arguments_.queries, arguments_.after,
                                  spec.dimensions == kRagged ? tensor::row_distance : distance);
    return *ranking_;
}

std::size_t Scorer::value_bytes() const {
    return job_ != nullptr ? kTileValueBytes : pg::LocalSink::kValueBytes;
}

pg::TileSink& Scorer::sink() {
    if (job_ != nullptr) return *job_;
    if (local_) return *local_;
    local_ = std::make_unique<pg::LocalSink>([this](TileView tile) {
        tile.set_id_base(id_base_);
        ranking().score_all(tile, 0, ranking().size(), executor_);
        count({.rows = tile.rows(), .tiles_streamed = 1});
    });
    return *local_;
}

void Scorer::add(const Row& row) {
    if (!is_oversized(row.values.size_bytes())) return packer_.add(row);
    for (std::size_t query = 0; query < ranking().size(); ++query) {
        pg::check_interrupts();
        ranking().score_row(query, row);
    }
    count({.rows = 1});
}

void Scorer::read(index::Reader& index, std::uint64_t id_base) {
    flush();
    id_base_ = id_base;
    index.read_all(sink());
    id_base_ = 0;
}

void Scorer::offer(const Hits& hits) { offer_all(hits, ranking()); }

void Scorer::count(const protocol::JobStats& stats) {
    stats_ += stats;
    if (activity_ != nullptr)
        activity_->advance(stats.rows * arguments_.queries.size(arguments_.spec.dimensions));
}

Hits Scorer::hits() { return {ranking(), executor_}; }

protocol::JobStats Scorer::stats() const {
    protocol::JobStats stats = stats_;
    if (ranking_) stats.rows_rescored += ranking_->rows_scored();
    return stats;
}

}  // namespace quarry::search
