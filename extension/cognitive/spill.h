// Grouping more records than memory holds: deal them by hash, and take one share at a time.
#pragma once

#include <memory>
#include <vector>

#include "extension/cognitive/columns.h"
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

    // Deals the records of a single stream into shares that fit in memory with a Dictionary. Hashes
    // rise from one share to the next, and within each the records keep their order.
    template <typename Hash>
    Spill dealt(const Hash& hash) && {
        constexpr std::uint64_t kMostShares = 4096;
        const std::uint64_t shares = std::min(bytes_ / (working_bytes() / 16) + 1, kMostShares);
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

// Strings of bytes, numbered from 0 in the order that they come. They lie end to end, so arrays of
// words stay aligned among their like.
class Dictionary {
public:
    std::uint32_t size() const { return static_cast<std::uint32_t>(starts_.size() - 1); }
    std::size_t bytes() const {
        return keys_.size() + (starts_.size() + slots_.size()) * sizeof(std::uint64_t);
    }

    std::string_view operator[](std::uint32_t code) const {
        return {keys_.data() + starts_[code], starts_[code + 1] - starts_[code]};
    }

    std::optional<std::uint32_t> find(std::string_view key) const {
        const std::uint32_t code = slots_[place_of(key, short_hash(key))].code;
        return code == kFree ? std::nullopt : std::optional(code);
    }

    // A new key gets the code size().
    std::uint32_t add(std::string_view key) {
        const std::uint32_t hash = short_hash(key);
        Slot& slot = slots_[place_of(key, hash)];
        if (slot.code != kFree) return slot.code;
        slot = {hash, size()};
        keys_.insert(keys_.end(), key.begin(), key.end());
        starts_.push_back(keys_.size());
        if (std::size_t{2} * size() > slots_.size()) grow();
        return size() - 1;
    }

    // Cheap enough for every row, unless it has grown.
    void clear() {
        keys_.clear();
        starts_.resize(1);
        slots_.assign(kFirstSlots, {});
    }

    // The codes that `wanted` takes, by the hash that dealt their keys. That order does not depend
    // on the order of the records, nor on the number of shares.
    template <typename Wanted>
    std::vector<std::uint32_t> by_hash(std::uint64_t seed, const Wanted& wanted) const {
        std::vector<std::pair<std::uint64_t, std::uint32_t>> hashed;
        for (std::uint32_t code = 0; code < size(); ++code) {
            if (wanted(code)) hashed.emplace_back(hash_of((*this)[code], seed), code);
        }
        std::ranges::sort(hashed, [&](const auto& a, const auto& b) {
            pg::check_interrupts();
            return a.first != b.first ? a.first < b.first : (*this)[a.second] < (*this)[b.second];
        });
        std::vector<std::uint32_t> codes;
        codes.reserve(hashed.size());
        for (const auto& entry : hashed) codes.push_back(entry.second);
        return codes;
    }

private:
    static constexpr std::uint32_t kFree = UINT32_MAX;
    static constexpr std::size_t kFirstSlots = 16;

    struct Slot {
        std::uint32_t hash = 0;
        std::uint32_t code = kFree;
    };

    static std::uint32_t short_hash(std::string_view key) {
        return static_cast<std::uint32_t>(hash_of(key));
    }

    std::size_t place_of(std::string_view key, std::uint32_t hash) const {
        for (std::size_t at = hash;; ++at) {
            const Slot slot = slots_[at &= slots_.size() - 1];
            if (slot.code == kFree || (slot.hash == hash && (*this)[slot.code] == key)) return at;
        }
    }

    void grow() {
        for (const Slot old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
            if (old.code == kFree) continue;
            std::size_t at = old.hash;
            while (slots_[at &= slots_.size() - 1].code != kFree) ++at;
            slots_[at] = old;
        }
    }

    std::vector<char> keys_;
    std::vector<std::size_t> starts_{0};
    std::vector<Slot> slots_ = std::vector<Slot>(kFirstSlots);  // at most half full
};

}  // namespace quarry::cognitive
