#include "extension/kmeans/group_rows.h"

namespace quarry::kmeans {
namespace {

// A chunk is no larger than this and a row, and small chunks are written together.
constexpr std::size_t kWriteBytes = 256 * kKiB;

// Of a buffer, to malloc and to the pool's set.
constexpr std::size_t kBufferOverhead = 64;

std::size_t cost(std::size_t capacity) {
    return capacity == 0 ? 0 : capacity * sizeof(float) + kBufferOverhead;
}

}  // namespace

GroupRows::~GroupRows() {
    pool_->buffering.erase(this);
    pool_->bytes -= cost(buffer_.capacity());
}

// While a buffer grows, the old one and the new one both exist.
void GroupRows::add(Vector row) {
    if (buffer_.size() + row.size() > buffer_.capacity()) {
        const auto grown = [&] { return std::max(2 * buffer_.capacity(), row.size()); };
        if (pool_->bytes + cost(grown()) > static_cast<std::size_t>(work_mem) * kKiB) spill(*pool_);
        const std::size_t before = cost(buffer_.capacity());
        pool_->buffering.insert(this);
        buffer_.reserve(grown());
        pool_->bytes += cost(buffer_.capacity()) - before;
    }
    buffer_.insert(buffer_.end(), row.begin(), row.end());
    ++rows_;
}

void GroupRows::spill(Pool& pool) {
    BigVector<std::byte> pending;
    for (GroupRows* group : pool.buffering) {
        const std::size_t most =
            round_up<std::size_t>(kWriteBytes / sizeof(float), group->dimensions_);
        for (std::span<const float> rest = group->buffer_; !rest.empty();) {
            const Chunk chunk{pool.file.size() + pending.size(), std::min(most, rest.size())};
            append(pending, std::as_bytes(rest.first(chunk.values)));
            append(pending, std::as_bytes(std::span<const Chunk>(&group->last_, 1)));
            group->last_ = chunk;
            rest = rest.subspan(chunk.values);
            if (pending.size() < kWriteBytes) continue;
            pool.file.append(pending);
            pending.clear();
        }
        pool.bytes -= cost(std::exchange(group->buffer_, {}).capacity());
    }
    pool.buffering.clear();
    if (!pending.empty()) pool.file.append(pending);
}

void GroupRows::read(const std::function<void(const Matrix&)>& visit) const {
    visit({buffer_, dimensions_});
    std::vector<float> values;
    for (Chunk chunk = last_; chunk.values > 0;) {
        values.resize(chunk.values + sizeof chunk / sizeof(float));
        pool_->file.read(chunk.offset, std::as_writable_bytes(std::span(values)));
        visit({std::span(values).first(chunk.values), dimensions_});
        std::memcpy(static_cast<void*>(&chunk), &values[chunk.values], sizeof chunk);
    }
}

}  // namespace quarry::kmeans
