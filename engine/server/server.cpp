#include "engine/server/server.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <thread>

namespace quarry::engine {
namespace {

constexpr int kSpareThreadMilliseconds = 60'000;

}  // namespace

Server::Server(Engine& engine, Descriptor listener)
    : engine_(engine),
      listener_(std::move(listener)),
      epoll_(Descriptor::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll set")) {
    watch(EPOLL_CTL_ADD, listener_.get(), EPOLLIN, nullptr);
    add_thread();
}

void Server::watch(int operation, int fd, std::uint32_t events, Session* session) const {
    epoll_event event{events | EPOLLONESHOT, {session}};
    if (epoll_ctl(epoll_.get(), operation, fd, &event) != 0) throw os_error("watch a socket");
}

void Server::add_thread() {
    ++idle_;
    try {
        std::thread(&Server::work, this).detach();
    } catch (const std::system_error&) {
        --idle_;  // Sessions then wait for the threads that there are.
    }
}

void Server::work() noexcept {
    try {
        while (true) {
            epoll_event event{};
            if (epoll_wait(epoll_.get(), &event, 1, kSpareThreadMilliseconds) != 1) {
                unsigned idle = idle_;
                if (idle > 2 && idle_.compare_exchange_strong(idle, idle - 1)) return;
                continue;
            }
            if (--idle_ == 0) add_thread();
            if (event.data.ptr == nullptr) {
                accept_all();
            } else {
                serve(std::unique_ptr<Session>(static_cast<Session*>(event.data.ptr)));
            }
            ++idle_;
        }
    } catch (const std::exception& error) {
        stop(error.what(), 1);
    }
}

// While a session waits, the epoll set owns it.
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks)
void Server::accept_all() {
    while (Descriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        if (!peer_is_own_user(socket)) continue;
        const int fd = socket.get();
        watch(EPOLL_CTL_ADD, fd, EPOLLIN, new Session(engine_, std::move(socket)));
    }
    // Out of descriptors, the listener stays readable until a session ends.
    if (errno != EAGAIN) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    watch(EPOLL_CTL_MOD, listener_.get(), EPOLLIN, nullptr);
}

void Server::serve(std::unique_ptr<Session> session) {
    const Session::Wait wait = session->serve();
    if (wait == Session::Wait::closed) return;
    const int fd = session->fd();
    watch(EPOLL_CTL_MOD, fd, wait == Session::Wait::readable ? EPOLLIN : EPOLLOUT,
          session.release());
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

}  // namespace quarry::engine
