#include "extension/client/connection.h"

#include <dlfcn.h>
#include <sys/socket.h>

#include "extension/client/settings.h"
#include "kernels/core/build.h"

extern "C" {
#include <postmaster/bgworker.h>
#include <storage/fd.h>
#include <storage/latch.h>
#include <utils/memutils.h>
#include <utils/timestamp.h>
#include <utils/wait_event.h>
}

namespace quarry::client {
namespace {

constexpr TimestampTz kSecond = USECS_PER_SEC;

// Queries in this time after a failed start get its error, and start nothing.
constexpr TimestampTz kFailureHolds = kSecond;
// A worker that was asked for this long ago and has not appeared never will.
constexpr TimestampTz kRequestHolds = 5 * kSecond;
// The slot of a worker that has just ended takes a moment to come free.
constexpr TimestampTz kSlotWait = kSecond;
constexpr TimestampTz kStartWait = 60 * kSecond;

// WaitLatchOrSocket makes a set of events for each wait, in five system calls. A session keeps the
// set for the socket that it last read from.
class ReadWaiter {
public:
    void wait(int socket) {
        pg::guard([&] {
            if (socket != socket_) watch(socket);
            WaitEvent event;
            WaitEventSetWait(events_, -1, &event, 1, PG_WAIT_EXTENSION);
            ResetLatch(MyLatch);
            CHECK_FOR_INTERRUPTS();
        });
    }

    // Before the socket is closed.
    void forget(int socket) {
        if (socket == socket_) socket_ = PGINVALID_SOCKET;
    }

private:
    void watch(int socket) {
        socket_ = PGINVALID_SOCKET;
        if (events_ != nullptr) FreeWaitEventSet(std::exchange(events_, nullptr));
#if PG_VERSION_NUM >= 170000
        events_ = CreateWaitEventSet(nullptr, 3);
#else
        events_ = CreateWaitEventSet(TopMemoryContext, 3);
#endif
        AddWaitEventToSet(events_, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, nullptr);
        AddWaitEventToSet(events_, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, nullptr, nullptr);
        AddWaitEventToSet(events_, WL_SOCKET_READABLE, socket, nullptr, nullptr);
        socket_ = socket;
    }

    WaitEventSet* events_ = nullptr;
    int socket_ = PGINVALID_SOCKET;
} read_waiter;

bool register_worker() {
    BackgroundWorker worker{};
    worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
    worker.bgw_start_time = BgWorkerStart_ConsistentState;
    worker.bgw_restart_time = BGW_NEVER_RESTART;
    strlcpy(worker.bgw_name, "quarry worker", sizeof worker.bgw_name);
    strlcpy(worker.bgw_type, "quarry worker", sizeof worker.bgw_type);
    const std::string path = library_path();
    strlcpy(worker.bgw_library_name,
            path.size() < sizeof worker.bgw_library_name ? path.c_str() : "$libdir/quarry",
            sizeof worker.bgw_library_name);
    strlcpy(worker.bgw_function_name, "quarry_worker_main", sizeof worker.bgw_function_name);
    return pg::call(RegisterDynamicBackgroundWorker, &worker, nullptr);
}

// Whether this backend's last try found no slot. It then does not wait for one again.
bool slots_were_full = false;

// Of the sessions that race to start the worker, one asks for it.
void start_worker(TimestampTz began, TimestampTz now) {
    const bool ours = shared().with_worker([&](WorkerState& worker) {
        const bool free = worker.pid == 0 && std::abs(now - worker.requested_at) > kRequestHolds;
        if (free) worker.requested_at = now;
        return free;
    });
    if (!ours) return;
    if (register_worker()) {
        slots_were_full = false;
        return;
    }
    shared().with_worker([](WorkerState& worker) { return worker.requested_at = 0; });
    if (now - began < kSlotWait && !slots_were_full) return;
    slots_were_full = true;
    throw EngineUnavailable(
        sqlstate::configuration_limit_exceeded,
        concat("No background worker slot is free: max_worker_processes is ", max_worker_processes,
               ", and parallel queries may take ", max_parallel_workers, "."),
        "Raise max_worker_processes above what parallel queries and other extensions take, and "
        "restart the server.");
}

// The name of an engine that has just ended is free for any process to take.
bool connect_to(const Descriptor& socket, const EngineName& name) {
    const sockaddr_un address = engine_address(name);
    if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
        return peer_is_own_user(socket);
    if (errno == ENOENT || errno == ECONNREFUSED || errno == EAGAIN || errno == EINTR) return false;
    throw EngineUnavailable(sqlstate::system_error,
                            concat("Reason: ", os_error("connect").what(), "."), kSocketHint);
}

std::pair<Descriptor, EngineName> connect_to_engine() {
    if (!IsUnderPostmaster) {
        throw EngineUnavailable(sqlstate::object_not_in_prerequisite_state,
                                "A server in single-user mode has no background workers.",
                                "Start the server in the usual way.");
    }
    for (const TimestampTz began = GetCurrentTimestamp();;
         wait_for(WL_TIMEOUT, PGINVALID_SOCKET, 2)) {
        const WorkerState worker =
            shared().with_worker([](const WorkerState& state) { return state; });
        const TimestampTz now = GetCurrentTimestamp();
        if (std::abs(now - worker.failed_at) < kFailureHolds) {
            throw EngineUnavailable(sqlstate::object_not_in_prerequisite_state,
                                    concat("Reason: ", worker.failure.data(), "."),
                                    worker.failure_hint.data());
        }
        if (now - began > kStartWait) {
            throw EngineUnavailable(sqlstate::system_error,
                                    "Its background worker did not appear within a minute.",
                                    "The server's log says why it could not start a process.");
        }
        if (worker.pid == 0) {
            start_worker(began, now);
            continue;
        }
        Descriptor socket = open_socket();
        if (connect_to(socket, worker.engine)) return {std::move(socket), worker.engine};
    }
}

}  // namespace

void wait_for(int events, int socket, long milliseconds) {
    pg::guard([&] {
        WaitLatchOrSocket(MyLatch, events | WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, socket,
                          milliseconds, PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
    });
}

// Not always in $libdir: dynamic_library_path may name other folders.
std::string library_path() {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(library_path), &library);
    return library.dli_fname;
}

Descriptor open_socket() {
    return Descriptor::checked(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                               "create a socket");
}

// In Linux's abstract namespace, so that it needs no folder, and no file outlasts the engine.
sockaddr_un engine_address(const EngineName& name) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    strlcpy(&address.sun_path[1], concat("quarry-", name.socket).c_str(),
            sizeof address.sun_path - 1);
    return address;
}

void say_hello(protocol::Channel& channel, const EngineName& name) {
    channel.send(protocol::Kind::hello).put_text(kBuild).put(name.cluster).put(cluster_settings());
}

void send_settings(protocol::Channel& channel) {
    channel.send(protocol::Kind::settings).put(cluster_settings());
}

void do_without_engine(const EngineUnavailable& error) {
    static bool warned = false;
    if (session_options().processor != protocol::Processor::automatic) throw;
    if (std::exchange(warned, true)) return;
    pg::report(WARNING, {error.sqlstate(),
                         {concat(error.what(), ", so this session does its work alone, and slowly"),
                          error.text().detail, error.text().hint}});
}

bool engine_running() {
    return shared().with_worker([](const WorkerState& worker) { return worker.pid != 0; });
}

Connection::Link::Link(Descriptor socket) : channel(std::move(socket)) {
    if (!AcquireExternalFD()) throw os_error("connect to quarry's engine");
}

Connection::Link::~Link() {
    read_waiter.forget(channel.fd());
    ReleaseExternalFD();
}

std::unique_ptr<Connection::Link> Connection::idle_;

Connection::Connection() : link_(std::move(idle_)) {
    if (!link_ || link_->channel.peer_closed()) connect();
    send_settings(link_->channel);
}

void Connection::connect() {
    auto [socket, name] = connect_to_engine();
    link_ = std::make_unique<Link>(std::move(socket));
    say_hello(link_->channel, name);
    try {
        receive();
    } catch (const protocol::Disconnected&) {
        throw;
    } catch (const Error& refusal) {
        const std::string& detail = refusal.text().detail;
        throw EngineUnavailable(
            sqlstate::object_not_in_prerequisite_state,
            concat("Reason: ", refusal.what(), detail.empty() ? "." : ". ", detail),
            refusal.text().hint);
    }
}

Connection::~Connection() = default;

void Connection::done() { idle_ = std::move(link_); }

void Connection::flush() {
    protocol::Channel& channel = link_->channel;
    try {
        while (!channel.flush()) wait_for(WL_SOCKET_WRITEABLE, channel.fd(), -1);
    } catch (const protocol::Disconnected&) {
        // The engine may have said why before it hung up.
        while (auto message = channel.receive()) {
            if (message->kind() == protocol::Kind::error) throw message->get_error();
        }
        throw;
    }
}

protocol::Message Connection::receive() {
    flush();
    pg::check_interrupts();
    while (true) {
        if (std::optional<protocol::Message> message = link_->channel.receive()) {
            if (message->kind() == protocol::Kind::error) throw message->get_error();
            return std::move(*message);
        }
        read_waiter.wait(link_->channel.fd());
    }
}

}  // namespace quarry::client
