// One process's part in an exact search of rows that no cache has. It scores them itself, or sends
// them to a job in the engine.
#pragma once

#include "engine/protocol/search.h"
#include "extension/job/job.h"

namespace quarry::search {

class Scorer final : public pg::TileSink {
public:
    // The arguments must outlive this. `job` and `activity` may be null.
    Scorer(const SearchArguments& arguments, client::EngineJob* job, client::Activity* activity)
        : arguments_(arguments), job_(job), activity_(activity) {}

    const SearchArguments& arguments() const { return arguments_; }
    client::EngineJob* job() const { return job_; }

    void add(const Row& row);
    void flush() { packer_.flush(); }

    // Without a job, for the tiles of an index.
    void read(index::Reader& index, std::uint64_t id_base);

    void offer(const Hits& hits);
    // For the rows that a worker has scored.
    void count(const protocol::JobStats& stats);

    // Of what has been scored or offered here. With a job, that is only rows too large for a tile.
    bool has_hits() const { return ranking_ != nullptr; }
    Hits hits();
    protocol::JobStats stats() const;

private:
    std::span<std::byte> buffer(std::size_t bytes) override { return sink().buffer(bytes); }
    void submit(const TileShape& shape) override { sink().submit(shape); }
    std::size_t value_bytes() const override;

    pg::TileSink& sink();
    Ranking& ranking();

    const SearchArguments& arguments_;
    client::EngineJob* job_;
    client::Activity* activity_;
    std::unique_ptr<pg::LocalSink> local_;
    std::unique_ptr<Ranking> ranking_;
    pg::TilePacker packer_{*this, arguments_.spec.dimensions};
    SerialExecutor executor_{pg::check_interrupts};
    std::uint64_t id_base_ = 0;
    protocol::JobStats stats_;
};

void offer_all(const Hits& hits, Ranking& ranking);

}  // namespace quarry::search
