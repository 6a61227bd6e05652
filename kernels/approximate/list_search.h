// An approximate search in three steps. The 1-bit codes of the nearest lists rule out most rows,
// int8 codes rank the others, and the few that those leave in doubt are scored exactly. Each query
// reads lists until it expects to miss no more than its target allows.
#pragma once

#include "kernels/approximate/device_probe.h"

namespace quarry::approximate {

class ListSearch {
public:
    // The ranking must outlive this.
    ListSearch(search::Ranking& ranking, Effort effort) : ranking_(ranking), effort_(effort) {}

    // Whether search() may be given a GPU, which then takes the first two steps.
    bool suits_gpu() const;

    // A query that the lists cannot serve gets no hits. Returns the rows of codes-only tiles that
    // are still to be scored.
    RowMarks search(const InvertedLists& lists, const IndexTiles& tiles, Executor& executor,
                    const ListsOnGpu* gpu = nullptr);
    void score_fetched(const TileView& tile);

    std::uint64_t rows_scanned() const { return rows_scanned_; }
    std::uint64_t lists_read() const { return lists_read_; }
    std::size_t queries_on_cpu() const { return queries_on_cpu_; }
    std::size_t bytes() const { return fetching_.capacity() * sizeof(Fetch); }

private:
    struct Fetch {
        std::uint64_t id;
        std::uint32_t query;

        friend auto operator<=>(const Fetch&, const Fetch&) = default;
    };

    // Returns the queries that it leaves to the CPU.
    std::vector<std::size_t> probe_on_gpu(const ListsOnGpu& gpu, const ProbeRule& rule,
                                          const IndexTiles& tiles, Executor& executor);
    void probe_on_cpu(const InvertedLists& lists, const ProbeRule& rule,
                      std::span<const std::size_t> queries, const IndexTiles& tiles,
                      Executor& executor);
    void rerank(std::size_t query, std::span<const search::Candidate> candidates,
                const IndexTiles& tiles);

    search::Ranking& ranking_;
    Effort effort_;
    std::atomic<std::uint64_t> rows_scanned_ = 0;
    std::atomic<std::uint64_t> lists_read_ = 0;
    std::size_t queries_on_cpu_ = 0;

    std::mutex mutex_;  // guards these two
    RowMarks wanted_;
    std::vector<Fetch> fetching_;
};

}  // namespace quarry::approximate
