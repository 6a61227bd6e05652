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

    // Memory to build the next tile in, of up to kTileBufferBytes.
    virtual std::span<std::byte> buffer(std::size_t bytes) = 0;
    virtual void submit(const TileShape& shape) = 0;

    // How large it likes a tile's values.
    virtual std::size_t value_bytes() const { return kTileValueBytes; }
};

// Hands each tile to a function in this process. Small tiles stay in the processor's cache.
class LocalSink final : public TileSink {
public:
    static constexpr std::size_t kValueBytes = 256 * kKiB;

    explicit LocalSink(std::function<void(const TileView&)> consume = nullptr)
        : consume_(std::move(consume)) {}

    std::span<std::byte> buffer(std::size_t bytes) override {
        return std::span(*buffer_).first(bytes);
    }
    void submit(const TileShape& shape) override { consume_(view(shape)); }
    std::size_t value_bytes() const override { return kValueBytes; }

    // The tile that was built last, for a caller that does not submit it.
    TileView view(const TileShape& shape) const { return {shape, *buffer_}; }

private:
    std::function<void(const TileView&)> consume_;
    // Not a BigVector: a small tile touches few pages, and a huge one would take long to clear.
    using Storage = std::array<std::byte, kTileBufferBytes>;
    std::unique_ptr<Storage> buffer_ = std::make_unique_for_overwrite<Storage>();
};

// Packs rows into tiles.
class TilePacker {
public:
    // A caller that knows that few rows will come spares the sink a whole tile's memory.
    TilePacker(TileSink& sink, std::uint32_t dimensions, std::size_t max_rows = kMaxTileRows)
        : sink_(sink),
          dimensions_(dimensions),
          capacity_(static_cast<std::uint32_t>(
              std::min<std::size_t>(max_rows, tile_rows(dimensions, sink.value_bytes())))) {}

    // The row must not be oversized.
    void add(const Row& row) {
        if (builder_ && !builder_->fits(row)) flush();
        (builder_ ? *builder_ : start(row)).add(row);
    }

    void flush() {
        if (!builder_) return;
        const TileShape shape = builder_->shape();
        builder_.reset();
        sink_.submit(shape);
    }

private:
    // The payloads get room to be twice as long as the first row's, and a tile ends early if they
    // are longer yet.
    TileBuilder& start(const Row& first) {
        const std::size_t ragged_room =
            dimensions_ == kRagged
                ? std::max(sink_.value_bytes() / sizeof(float), first.values.size())
                : 0;
        const TileShape empty{dimensions_, capacity_, 0, 0,
                              static_cast<std::uint32_t>(ragged_room)};
        const std::size_t bytes =
            empty.bytes() + 2 * first.payload.size() * capacity_ + kMaxPayloadBytes;
        return builder_.emplace(sink_.buffer(std::min(bytes, kTileBufferBytes)), dimensions_,
                                capacity_, ragged_room);
    }

    TileSink& sink_;
    std::uint32_t dimensions_;
    std::uint32_t capacity_;
    std::optional<TileBuilder> builder_;
};

}  // namespace quarry::pg
