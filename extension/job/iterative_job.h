// The backend's part in an iterative job: it supplies each tile once, spools those that the
// engine has no room for, and sends them again in each pass.
//
//     client::retrying([&] {
//         client::IterativeJob job(name, put_arguments, activity);
//         client::TileWriter tiles = job.writer(limits);
//         while (...) tiles.add(row);
//         tiles.flush();
//         return job.run(stats);
//     });
//
// The engine holds the only copy of what it keeps, so after a restart the rows are read again.
#pragma once

#include "extension/job/tile_writer.h"
#include "extension/pg/temp_file.h"
#include "kernels/core/layout.h"

namespace quarry::client {

class IterativeJob final : public EngineJob {
public:
    using EngineJob::EngineJob;

    // For tiles of up to kMaxCopyBytes.
    TileWriter writer(TileWriter::Limits limits) {
        return {*this, limits,
                [this](std::size_t bytes, std::uint32_t rows) { keep(bytes, rows); }};
    }

    // Instead, for a tile with a layout of its own.
    std::span<std::byte> tile_buffer() { return buffer(kMaxCopyBytes); }
    void keep(std::size_t bytes, std::uint32_t rows);

    // For a job whose tiles are plain float32 rows. Has the engine take the marked rows of a
    // segment from its cache, and returns the marks of those that it did not take.
    protocol::SlotMarks keep_cached(const protocol::MaskRequest& request,
                                    const protocol::SlotMarks& slots);

    // For a job that recodes its tiles, after the last of them.
    void prepare(const Put& put_arguments);

    // Runs all the passes, and returns the job's own result.
    protocol::Message run(protocol::JobStats& stats);

    // Only the passes, for a job that is then asked to fill tiles.
    protocol::Message run_passes();

    // Instead, for a job that the backend leads: any number of steps, which return its partial
    // results.
    protocol::Message step(const Put& put_order);

    // A worker passes the tiles that the engine refuses on to its leader.
    void take_report(protocol::Message& report) override;

private:
    struct Spool {
        pg::TempFile file;
        std::vector<protocol::OpaqueHeader> tiles;

        void add(const protocol::OpaqueHeader& tile, std::span<const std::byte> bytes) {
            file.append(bytes);
            tiles.push_back(tile);
        }
    };

    void on_tile_done(protocol::Message& message) override;
    void send_opaque(protocol::Kind kind, protocol::OpaqueHeader header);
    void replay(const Spool& spool, protocol::Kind kind);
    protocol::Message expect(protocol::Kind kind);

    std::unique_ptr<Spool> spool_ = std::make_unique<Spool>();
};

}  // namespace quarry::client
