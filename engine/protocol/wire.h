// Frames on the socket between a backend and the engine. Both come from one build and run on one
// host, so structs travel as they are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

#include "kernels/core/big_vector.h"
#include "kernels/core/error.h"
#include "kernels/core/portable.h"

namespace quarry::protocol {

// Every conversation starts with `hello`. The engine may answer anything with `error`, and then
// closes the connection; a backend cancels by closing it. The first two numbers, and the start of
// `hello`, never change, so that any two builds can tell that they differ.
enum class Kind : std::uint32_t {
    hello = 1,  // build, ClusterName, Settings; answered by `result`
    error = 2,  // SQLSTATE, message, detail, hint

    // From the backend, each with its answer.
    settings,  // Settings                                     none
    open,      // JobOptions, the job's name, its arguments    none
    share,     // a JobId for the open job                     result
    attach,    // a JobId, in the place of `open`              none
    ring,      // a memfd of kRingSlots tile buffers           none
    tile,      // TileHeader, notes, marks, an inline tile     tile_done, unless it is inline
    changes,   // an index's key, its versions, the changes    none
    fill,      // FillRequest                                  tile_done
    scan,      // ScanRequest                                  any need_*, or scanned
    scan_all,  // ScanRequest[], of which it takes the resident  scanned, with the others' numbers
    manifest,  // SegmentState[], the quantizer                likewise
    model,     // ModelName, the seed, the model's bytes       likewise
    resume,    // (what was needed has been sent)              likewise
    load,      // (any segments that nobody has been asked for) need_segments
    keep,      // OpaqueHeader                                 tile_done, with a TileFate
    mask,      // MaskRequest, SlotMarks                       masked
    prepare,   // an iterative job's further arguments          scanned
    passes,    //                                              need_spool, or scanned
    spooled,   // OpaqueHeader                                 tile_done
    finish,    //                                              result
    devices,   //                                              result
    cache,     //                                              result
    evict,     // IndexKey                                     result

    // From the engine.
    need_manifest,  // the version that it has, if changes since then would do, or else 0
    need_model,
    need_segments,  // SegmentRequest[], and the bytes that the cache lacks besides
    need_rows,      // RowRequest[]
    need_spool,     // every tile that was refused, and then `passes` again
    masked,         // SlotMarks: the rows that were not taken
    scanned,
    tile_done,
    progress,  // work done so far; may come at any time
    result     // for a job: JobStats, then the job's own
};

struct FrameHeader {
    Kind kind;
    std::uint32_t unused;
    std::uint64_t bytes;
};

template <typename T>
concept Plain = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>;

class Message;

// Appends frames to a buffer. Every field starts at a multiple of 8, so arrays are read in place.
class Writer {
public:
    Writer& begin(Kind kind) {
        frame_at_ = buffer_.size();
        return put(FrameHeader{kind, 0, 0});
    }

    template <Plain T>
    Writer& put(const T& value) {
        return append(std::as_bytes(std::span(&value, 1)));
    }

    template <Plain T>
    Writer& put_array(std::span<const T> values) {
        return put(std::uint64_t{values.size()}).append(std::as_bytes(values));
    }

    Writer& put_text(std::string_view text) { return put_array(std::span(text)); }

    Writer& put_error(const Error& error) {
        const Error::Text& text = error.text();
        return put_text(error.sqlstate())
            .put_text(text.message)
            .put_text(text.detail)
            .put_text(text.hint);
    }

    // Like put_array, but a large one is not copied: the values must stay as they are until they
    // have been sent. It must be the last field of its frame, and only one can wait at a time.
    template <Plain T>
    void lend_array(std::span<const T> values) {
        // Lending takes two more system calls, which cost more than copying this much.
        constexpr std::size_t kMaxCopiedBytes = 64 * kKiB;
        put(std::uint64_t{values.size()});
        const std::span<const std::byte> bytes = std::as_bytes(values);
        if (bytes.size() <= kMaxCopiedBytes) {
            append(bytes);
            return;
        }
        lent_at_ = buffer_.size();
        lent_ = bytes.first(bytes.size() / sizeof(std::uint64_t) * sizeof(std::uint64_t));
        append(bytes.subspan(lent_.size()), lent_.size());
    }

    // The next bytes to send; none when all have gone.
    std::span<const std::byte> unsent() const {
        if (lent_.empty()) return std::span(buffer_).subspan(sent_);
        return sent_ < lent_at_ ? std::span(buffer_).subspan(sent_, lent_at_ - sent_) : lent_;
    }

    void sent(std::size_t bytes) {
        if (sent_ == lent_at_ && !lent_.empty()) {
            lent_ = lent_.subspan(bytes);
        } else {
            sent_ += bytes;
        }
        if (unsent().empty()) *this = {};
    }

    // Takes out the one frame that it holds, as its receiver would get it.
    Message take();

private:
    void reserve(std::size_t bytes) {
        BigVector<std::byte> larger;
        larger.reserve(bytes);
        quarry::append<std::byte>(larger, buffer_);
        buffer_.swap(larger);
    }

    Writer& append(std::span<const std::byte> bytes, std::size_t lent_bytes = 0) {
        const std::size_t end = buffer_.size() + round_up(bytes.size(), sizeof(std::uint64_t));
        if (end > buffer_.capacity()) reserve(std::max(end + kKiB, 2 * buffer_.capacity()));
        quarry::append(buffer_, bytes);
        buffer_.resize(end, std::byte{});
        const std::uint64_t body = end - frame_at_ - sizeof(FrameHeader) + lent_bytes;
        std::memcpy(&buffer_[frame_at_ + offsetof(FrameHeader, bytes)], &body, sizeof body);
        return *this;
    }

    BigVector<std::byte> buffer_;
    std::size_t frame_at_ = 0;
    std::size_t sent_ = 0;
    std::span<const std::byte> lent_;
    std::size_t lent_at_ = 0;
};

inline Error violation(std::string_view what) {
    return {sqlstate::protocol_violation, {concat("quarry's engine protocol was broken: ", what)}};
}

// One frame, read field by field. Arrays and text point into it, and survive its being moved.
class Message {
public:
    Message() = default;
    Message(Kind kind, BigVector<std::byte> body) : kind_(kind), body_(std::move(body)) {}

    Kind kind() const { return kind_; }
    std::span<const std::byte> bytes() const { return body_; }
    bool exhausted() const { return at_ == body_.size(); }

    template <Plain T>
    T get() {
        T value;
        std::memcpy(&value, take(1, sizeof value), sizeof value);
        return value;
    }

    template <Plain T>
    std::span<const T> get_array() {
        const auto count = get<std::uint64_t>();
        return {reinterpret_cast<const T*>(take(count, sizeof(T))), count};
    }

    template <Plain T>
    std::vector<T> get_vector() {
        const std::span<const T> array = get_array<T>();
        return {array.begin(), array.end()};
    }

    std::string_view get_text() {
        const std::span<const char> text = get_array<char>();
        return {text.data(), text.size()};
    }

    Error get_error() {
        std::string state(get_text());
        return {std::move(state),
                {std::string(get_text()), std::string(get_text()), std::string(get_text())}};
    }

private:
    const std::byte* take(std::size_t count, std::size_t size) {
        if (count > (body_.size() - at_) / size) throw violation("a message is too short");
        const std::byte* field = body_.data() + at_;
        at_ = std::min(body_.size(), at_ + round_up(count * size, sizeof(std::uint64_t)));
        return field;
    }

    Kind kind_ = Kind::error;
    BigVector<std::byte> body_;
    std::size_t at_ = 0;
};

inline Message Writer::take() {
    FrameHeader header{};
    std::memcpy(&header, buffer_.data(), sizeof header);
    BigVector<std::byte> body;
    body.reserve(header.bytes);
    for (sent(sizeof header); !unsent().empty(); sent(unsent().size()))
        quarry::append(body, unsent());
    return {header.kind, std::move(body)};
}

}  // namespace quarry::protocol
