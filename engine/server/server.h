// Accepts backends, and lends a session a thread for as long as it has something to do.
#pragma once

#include <atomic>

#include "engine/server/session.h"

namespace quarry::engine {

// Idle threads all wait on one epoll set, and the one that is woken serves the session itself, so
// no hand-over adds to a query's time. There is always one more thread than busy sessions.
class Server {
public:
    Server(Engine& engine, Descriptor listener);

private:
    void add_thread();
    void work() noexcept;
    void accept_all();
    void serve(std::unique_ptr<Session> session);
    void watch(int operation, int fd, std::uint32_t events, Session* session) const;

    Engine& engine_;
    Descriptor listener_;
    Descriptor epoll_;
    std::atomic<unsigned> idle_{0};
};

}  // namespace quarry::engine
