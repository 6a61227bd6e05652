// Grouping more records than memory holds: partition them by hash, and take one share at a time.
#pragma once

#include <memory>
#include <vector>

#include "extension/cognitive/dictionary.h"
#include "extension/pg/temp_file.h"

namespace quarry::cognitive {

// What training plans with: maintenance_work_mem, unless more would only delay a cancel.
inline std::size_t working_bytes() {
    return std::clamp<std::size_t>(maintenance_work_mem * kKiB, kMiB, 512 * kMiB);
}

template <typename T>
std::string_view bytes_of(std::span<T> values) {
    return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}
template <typename T>
std::string_view field_of(const T& value) {
    return bytes_of(std::span(&value, 1));
}

// Both take from the front of a record. An array must start at a multiple of 4.
template <typename T>
T take(std::string_view& record) {
    T value;
    std::memcpy(&value, record.data(), sizeof value);
    record.remove_prefix(sizeof value);
    return value;
}
inline std::span<const std::uint32_t> take_words(std::string_view& record, std::size_t count) {
    const std::span words(reinterpret_cast<const std::uint32_t*>(record.data()), count);
    record.remove_prefix(words.size_bytes());
    return words;
}

// Streams of records, in memory at first and then in one temporary file. A stream is a list of
// chunks, and a chunk is whole records: a uint32 length, the bytes, and zeros up to a multiple
// of 4.
class Spill {
public:
    struct Chunk {
        std::size_t bytes;
        std::uint64_t offset;
        std::string kept;  // unless it is in the file
    };

    explicit Spill(std::size_t streams = 1, std::size_t most_chunk_bytes = 64 * kKiB)
        : streams_(streams),
          chunk_bytes_(
              std::min(std::max(working_bytes() / 16 / streams, 4 * kKiB), most_chunk_bytes)) {}

    std::size_t streams() const { return streams_.size(); }

    // Joins the parts into one record. All are added before the stream is read.
    void add(std::size_t stream, std::initializer_list<std::string_view> parts) {
        std::string& tail = streams_[stream].tail;
        std::uint32_t length = 0;
        for (const std::string_view part : parts) length += static_cast<std::uint32_t>(part.size());
        const std::size_t padded = round_up<std::size_t>(sizeof length + length, sizeof length);
        if (tail.size() + padded > chunk_bytes_) flush(streams_[stream]);
        const std::size_t end = tail.size() + padded;
        tail += field_of(length);
        for (const std::string_view part : parts) tail += part;
        tail.resize(end);
        bytes_ += padded;
    }

    std::span<const Chunk> chunks(std::size_t stream) {
        flush(streams_[stream]);
        return streams_[stream].chunks;
    }

    void read(const Chunk& chunk, std::byte* to) const {
        pg::check_interrupts();
        if (chunk.kept.empty()) return file_->read(chunk.offset, {to, chunk.bytes});
        std::memcpy(to, chunk.kept.data(), chunk.bytes);
    }

    class Reader {
    public:
        Reader(Spill& spill, std::size_t stream) : spill_(spill), chunks_(spill.chunks(stream)) {}

        // It lasts until the next call.
        std::optional<std::string_view> next() {
            if (rest_.empty()) {
                if (chunks_.empty()) return std::nullopt;
                words_.resize(chunks_.front().bytes / sizeof(std::uint32_t));
                spill_.read(chunks_.front(), reinterpret_cast<std::byte*>(words_.data()));
                chunks_ = chunks_.subspan(1);
                rest_ = bytes_of(std::span(words_));
            }
            const auto length = take<std::uint32_t>(rest_);
            const std::string_view record = rest_.substr(0, length);
            rest_.remove_prefix(round_up<std::size_t>(length, sizeof length));
            return record;
        }

    private:
        Spill& spill_;
        std::span<const Chunk> chunks_;
        std::vector<std::uint32_t> words_;
        std::string_view rest_;
    };

    template <typename Visit>
    void for_each(std::size_t stream, const Visit& visit) {
        Reader reader(*this, stream);
        while (const std::optional<std::string_view> record = reader.next()) visit(*record);
    }

    // Partitions the records of a single stream into shares that fit in memory with a Dictionary.
    // Hashes rise from one share to the next, and within each the records keep their order.
    template <typename Hash>
    Spill partitioned(const Hash& hash) && {
        constexpr std::uint64_t kMaxShares = 4096;
        const std::uint64_t shares = std::min(bytes_ / (working_bytes() / 16) + 1, kMaxShares);
        Spill all = std::move(*this);
        if (shares == 1) return all;
        Spill result(shares);
        all.for_each(0, [&](std::string_view record) {
            result.add(static_cast<__uint128_t>(hash(record)) * shares >> 64, {record});
        });
        return result;
    }

private:
    struct Stream {
        std::vector<Chunk> chunks;
        std::string tail;
    };

    void flush(Stream& stream) {
        if (stream.tail.empty()) return;
        Chunk& chunk = stream.chunks.emplace_back(Chunk{stream.tail.size(), file_->size(), {}});
        if (kept_ + chunk.bytes <= working_bytes() / 16) {
            kept_ += chunk.bytes;
            chunk.kept = stream.tail;
        } else {
            file_->append(std::as_bytes(std::span(stream.tail)));
        }
        stream.tail.clear();
    }

    std::vector<Stream> streams_;
    std::size_t chunk_bytes_;
    std::uint64_t bytes_ = 0;
    std::size_t kept_ = 0;
    std::unique_ptr<pg::TempFile> file_ = std::make_unique<pg::TempFile>();
};

}  // namespace quarry::cognitive
