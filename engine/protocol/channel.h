// One end of a connection. It never blocks: each side waits in its own way.
#pragma once

#include <array>
#include <optional>

#include "engine/protocol/descriptor.h"
#include "engine/protocol/wire.h"

namespace quarry::protocol {

// The other end has gone.
class Disconnected : public Error {
public:
    Disconnected();
};

class Channel {
public:
    explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

    int fd() const { return socket_.get(); }

    // Queues a frame. Its fields must all be put before the next flush().
    Writer& send(Kind kind) { return outbox_.begin(kind); }

    // Sends `file` along with the next bytes that go out.
    void attach(Descriptor file) { outgoing_file_ = std::move(file); }
    Descriptor take_attached() { return std::move(incoming_file_); }

    // Returns whether all that was queued has gone.
    bool flush();

    // Returns the next message, if it has arrived whole.
    std::optional<Message> receive();

    bool peer_closed() const;

    // Whether the other end has read so much that most of the socket's buffer is free.
    bool has_room() const;

private:
    bool fill(std::span<std::byte> target);
    std::size_t read(std::span<std::byte> target);

    Descriptor socket_;
    Writer outbox_;
    Descriptor outgoing_file_;
    Descriptor incoming_file_;

    // Small frames arrive several to a system call.
    std::array<std::byte, 4096> buffer_{};
    std::span<std::byte> buffered_;
    FrameHeader header_{};
    std::optional<BigVector<std::byte>> body_;
    std::size_t filled_ = 0;  // of the header, or of the body once there is one
};

}  // namespace quarry::protocol
