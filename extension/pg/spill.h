// Streams of bytes that stay in memory while they fit, and then share one temporary file.
//
// In the file a stream is a chain of chunks, each of which points at the one before it. So a stream
// that has spilled costs a few words of memory, however many streams there are and however their
// writes interleave. BufFile and logtape would keep an 8 kB buffer for each.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

#include "extension/pg/temp_file.h"
#include "kernels/core/portable.h"

namespace quarry::pg {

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
    std::memcpy(static_cast<void*>(&value), record.data(), sizeof value);
    record.remove_prefix(sizeof value);
    return value;
}
template <typename T>
std::span<const T> take_array(std::string_view& record, std::size_t count) {
    const std::span values(reinterpret_cast<const T*>(record.data()), count);
    record.remove_prefix(values.size_bytes());
    return values;
}

class Spill {
public:
    class Stream;

    // In the file, a chunk's bytes are followed by the Link to the chunk before it.
    struct Link {
        std::uint64_t offset = 0;
        std::uint64_t bytes = 0;  // 0 ends the chain
    };
    using Visit = std::function<void(std::string_view)>;

    // Visits the chunks of a chain, from the last to the first.
    static void read_chain(const TempFile& file, Link last, const Visit& visit);

    explicit Spill(std::size_t memory_bytes, std::size_t chunk_bytes = 64 * kKiB)
        : memory_bytes_(memory_bytes), chunk_bytes_(chunk_bytes) {}

    TempFile& file() { return file_; }

private:
    void make_room();

    std::size_t memory_bytes_;
    std::size_t chunk_bytes_;
    std::size_t held_bytes_ = 0;
    std::unordered_set<Stream*> holding_;
    TempFile file_;
};

class Spill::Stream {
public:
    using Parts = std::initializer_list<std::string_view>;

    explicit Stream(std::shared_ptr<Spill> spill) : spill_(std::move(spill)) {}
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    // A stream holds either plain bytes or records. What one call adds stays in one chunk.
    void append(std::string_view bytes) { copy_to(bytes, extend(bytes.size())); }
    // Appends zeros, for the caller to fill in.
    char* extend(std::size_t bytes);
    // Joins the parts into a record: a uint32 length, the bytes, and zeros up to a multiple of 4.
    void add(Parts parts);

    // In no particular order. More may be added afterwards.
    void for_each_chunk(const Visit& visit) const;

    // Moves what is in memory to the file, and returns the end of the chain.
    Link flush();
    bool spilled() const { return last_.bytes != 0; }
    TempFile& file() const { return spill_->file_; }

    // Reads in the order of writing. Nothing may be added to the same Spill while it lives.
    class Reader {
    public:
        explicit Reader(const Stream& stream);

        std::size_t chunks() const { return spilled_.size() + stream_.held_.size(); }
        // Both last until the next call.
        std::string_view chunk(std::size_t number);
        std::optional<std::string_view> next();

    private:
        const Stream& stream_;
        std::vector<Link> spilled_;
        std::size_t next_chunk_ = 0;
        std::vector<char> buffer_;
        std::string_view rest_;
    };

private:
    friend class Spill;

    void release(std::size_t chunks, std::vector<char>& pending);

    std::shared_ptr<Spill> spill_;
    Link last_;
    std::vector<std::vector<char>> held_;  // the chunks after those of the file
};

}  // namespace quarry::pg
