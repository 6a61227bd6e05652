// Where a backend puts the tiles that it reads.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "kernels/core/tile.h"

namespace quarry::pg {

class TileSink {
public:
    TileSink() = default;
    TileSink(const TileSink&) = delete;
    TileSink& operator=(const TileSink&) = delete;
    virtual ~TileSink() = default;

    // kTileBufferBytes to build the next tile in.
    virtual std::span<std::byte> buffer() = 0;
    virtual void submit(const TileShape& shape) = 0;

    // How large it likes a tile's values.
    virtual std::size_t value_bytes() const { return kTileValueBytes; }
};

// Hands each tile to a function in this process. Small tiles stay in the processor's cache.
class LocalSink final : public TileSink {
public:
    explicit LocalSink(std::function<void(const TileView&)> consume,
                       std::size_t value_bytes = 256 * kKiB)
        : consume_(std::move(consume)), value_bytes_(value_bytes) {}

    std::span<std::byte> buffer() override { return *buffer_; }
    void submit(const TileShape& shape) override { consume_(TileView(shape, buffer())); }
    std::size_t value_bytes() const override { return value_bytes_; }

private:
    std::function<void(const TileView&)> consume_;
    std::size_t value_bytes_;
    // Not a BigVector: a small tile touches few pages, and a huge one would take long to clear.
    using Storage = std::array<std::byte, kTileBufferBytes>;
    std::unique_ptr<Storage> buffer_ = std::make_unique_for_overwrite<Storage>();
};

// Packs rows of one length into tiles.
class TilePacker {
public:
    explicit TilePacker(TileSink& sink) : sink_(sink) {}

    void add(const Row& row) {
        if (builder_ && !builder_->fits(row.extra.size())) flush();
        if (!builder_) {
            const auto dimensions = static_cast<std::uint32_t>(row.values.size());
            builder_.emplace(sink_.buffer(), dimensions,
                             tile_rows(dimensions, sink_.value_bytes()));
        }
        builder_->add(row);
    }

    void flush() {
        if (builder_) sink_.submit(builder_->shape());
        builder_.reset();
    }

private:
    TileSink& sink_;
    std::optional<TileBuilder> builder_;
};

}  // namespace quarry::pg
