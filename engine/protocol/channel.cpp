#include "engine/protocol/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace quarry::protocol {
namespace {

constexpr std::uint64_t kMaxFrameBytes = std::uint64_t{4} << 30;

// A message of one range of bytes, with room for one descriptor.
struct Envelope {
    iovec data;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{};

    explicit Envelope(std::span<const std::byte> bytes)
        : data{const_cast<std::byte*>(bytes.data()), bytes.size()} {
        header.msg_iov = &data;
        header.msg_iovlen = 1;
        header.msg_control = control.data();
        header.msg_controllen = control.size();
    }
};

// Returns if the call merely could not go on.
void check_socket_error(const char* action) {
    if (errno == EPIPE || errno == ECONNRESET) throw Disconnected();
    if (errno != EAGAIN && errno != EINTR) throw os_error(action);
}

}  // namespace

Disconnected::Disconnected()
    : Error(sqlstate::system_error,
            {.message = "quarry's engine stopped during the query",
             .hint = "The next query starts it again. The server's log may say why it stopped."}) {}

bool Channel::flush() {
    while (!outbox_.unsent().empty()) {
        Envelope envelope(outbox_.unsent());
        if (outgoing_file_) {
            cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
            control->cmsg_level = SOL_SOCKET;
            control->cmsg_type = SCM_RIGHTS;
            control->cmsg_len = CMSG_LEN(sizeof(int));
            const int file = outgoing_file_.get();
            std::memcpy(CMSG_DATA(control), &file, sizeof file);
        } else {
            envelope.header.msg_controllen = 0;
        }
        const ssize_t sent = sendmsg(fd(), &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0) {
            check_socket_error("write to quarry's socket");
            return false;
        }
        outgoing_file_ = {};
        outbox_.sent(static_cast<std::size_t>(sent));
    }
    return true;
}

std::size_t Channel::read(std::span<std::byte> target) {
    Envelope envelope(target);
    const ssize_t got = recvmsg(fd(), &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got == 0) throw Disconnected();
    if (got < 0) {
        check_socket_error("read from quarry's socket");
        return 0;
    }
    if (const cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
        control != nullptr && control->cmsg_type == SCM_RIGHTS) {
        int file = -1;
        std::memcpy(&file, CMSG_DATA(control), sizeof file);
        incoming_file_ = Descriptor(file);
    }
    return static_cast<std::size_t>(got);
}

bool Channel::fill(std::span<std::byte> target) {
    while (filled_ < target.size()) {
        const std::span<std::byte> rest = target.subspan(filled_);
        if (buffered_.empty() && rest.size() < buffer_.size()) {
            buffered_ = std::span(buffer_).first(read(buffer_));
            if (buffered_.empty()) return false;
        }
        std::size_t count = std::min(buffered_.size(), rest.size());
        std::copy_n(buffered_.begin(), count, rest.begin());
        buffered_ = buffered_.subspan(count);
        if (count == 0) count = read(rest);
        if (count == 0) return false;
        filled_ += count;
    }
    filled_ = 0;
    return true;
}

std::optional<Message> Channel::receive() {
    if (!body_) {
        if (!fill(std::as_writable_bytes(std::span(&header_, 1)))) return std::nullopt;
        if (header_.bytes > kMaxFrameBytes) throw violation("a message is too long");
        body_.emplace(header_.bytes);
    }
    auto& body = *body_;
    if (!fill(body)) return std::nullopt;
    Message message(header_.kind, std::move(body));
    body_.reset();
    return message;
}

bool Channel::peer_closed() const {
    pollfd state{fd(), POLLRDHUP, 0};
    return poll(&state, 1, 0) > 0;
}

// Linux calls a Unix socket writable while at most a quarter of its buffer is taken.
bool Channel::has_room() const {
    pollfd state{fd(), POLLOUT, 0};
    return poll(&state, 1, 0) > 0;
}

}  // namespace quarry::protocol
