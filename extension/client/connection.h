// A backend's connection to the engine, which is started if need be.
#pragma once

#include <sys/un.h>

#include <memory>

#include "engine/protocol/channel.h"
#include "extension/client/shared.h"

namespace quarry::client {

// There is no engine to be had, and no work has been done.
class EngineUnavailable : public Error {
public:
    EngineUnavailable(const char* state, std::string detail, std::string hint)
        : Error(state, {"could not start quarry's engine", std::move(detail), std::move(hint)}) {}
};

// Lives within one call from PostgreSQL. Ending it before done() cancels whatever it had asked for.
class Connection {
public:
    Connection();
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection();

    // Queues a frame. It goes out at the next flush() or receive().
    protocol::Writer& send(protocol::Kind kind) { return link_->channel.send(kind); }
    void attach(Descriptor file) { link_->channel.attach(std::move(file)); }

    // Both wait on the latch too, and so can be cancelled. They throw the engine's errors.
    void flush();
    protocol::Message receive();

    // Keeps the socket for the session's next job.
    void done();

private:
    // Counted against the backend's limit of open files.
    struct Link {
        explicit Link(Descriptor socket);
        Link(const Link&) = delete;
        Link& operator=(const Link&) = delete;
        ~Link();

        protocol::Channel channel;
    };

    void connect();

    static std::unique_ptr<Link> idle_;
    std::unique_ptr<Link> link_;
};

bool engine_running();

// Runs `attempt` again if the engine stops under it, but not for ever. One stop can cost two tries,
// since the second may reach the socket before the worker has closed it.
template <typename Attempt>
auto retrying(const Attempt& attempt) {
    for (int tries = 1;; ++tries) {
        try {
            return attempt();
        } catch (const protocol::Disconnected&) {
            if (tries == 5) throw;
        }
    }
}

// For a handler of that error: throws it on, unless quarry.processor is auto. Then it warns, once
// in a session.
void do_without_engine(const EngineUnavailable& error);

// Returns what `in_engine` does or, if there is no engine, what `in_backend` does.
template <typename InEngine, typename InBackend>
auto with_fallback(const InEngine& in_engine, const InBackend& in_backend) {
    try {
        return in_engine();
    } catch (const EngineUnavailable& error) {
        do_without_engine(error);
    }
    return in_backend();
}

// One question that is no job, and its answer.
template <typename... Fields>
protocol::Message ask(protocol::Kind kind, const Fields&... fields) {
    return retrying([&] {
        Connection connection;
        [[maybe_unused]] protocol::Writer& out = connection.send(kind);
        (out.put(fields), ...);
        protocol::Message answer = connection.receive();
        connection.done();
        return answer;
    });
}

// Shared with the worker.
inline constexpr const char* kSocketHint =
    "Let the server's user make Unix sockets in the abstract namespace, which a security "
    "policy may forbid.";
// Waits on the latch too, and handles interrupts.
void wait_for(int events, int socket, long milliseconds);
std::string library_path();
Descriptor open_socket();
sockaddr_un engine_address(const EngineName& name);
void say_hello(protocol::Channel& channel, const EngineName& name);
void send_settings(protocol::Channel& channel);

}  // namespace quarry::client
