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

// Packs rows into tiles.
class TilePacker {
public:
    TilePacker(TileSink& sink, std::uint32_t dimensions) : sink_(sink), dimensions_(dimensions) {}

    // The row must not be outsize.
    void add(const Row& row) {
        if (builder_ && !builder_->fits(row)) flush();
        if (!builder_) {
            builder_.emplace(sink_.buffer(), dimensions_,
                             tile_rows(dimensions_, sink_.value_bytes()),
                             std::max(sink_.value_bytes() / sizeof(float), row.values.size()));
        }
        builder_->add(row);
    }

    void flush() {
        if (!builder_) return;
        TileShape shape = builder_->shape();
        shape.list = list_;
        builder_.reset();
        sink_.submit(shape);
    }

    void begin_list(std::uint32_t list) {
        if (list != list_) flush();
        list_ = list;
    }

private:
    TileSink& sink_;
    std::uint32_t dimensions_;
    std::uint32_t list_ = kNoList;
    std::optional<TileBuilder> builder_;
};

}  // namespace quarry::pg
