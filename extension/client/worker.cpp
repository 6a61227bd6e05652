// The background worker, which runs the engine as its child and ends when the engine does. The next
// query starts another. It connects to no database.
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "extension/client/connection.h"
#include "extension/client/settings.h"

extern "C" {
#include <libpq/pqsignal.h>
#include <postmaster/bgworker.h>
#include <postmaster/interrupt.h>
#include <storage/ipc.h>
#include <storage/latch.h>
#include <utils/guc.h>
#include <utils/timestamp.h>
}

namespace quarry::client {
namespace {

using protocol::Kind;

constexpr const char* kScarcityHint =
    "The machine, or the server's user, is short of memory, processes or open files.";

volatile sig_atomic_t engine_pid = 0;

// An orphan would be adopted by the postmaster where that is PID 1, so the engine is always reaped
// here. SIGKILL ends a stopped one too. Safe in a signal handler.
int end_engine() {
    int status = 0;
    if (const pid_t pid = engine_pid; pid != 0) {
        kill(pid, SIGKILL);
        while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
        }
        engine_pid = 0;
    }
    return status;
}

void on_quit(int /*signal*/) {
    end_engine();
    _exit(2);
}

void on_exit(int /*code*/, Datum /*argument*/) {
    end_engine();
    shared().with_worker([](WorkerState& worker) { return worker.pid = 0; });
}

Error with_hint(const Error& error, const char* hint) {
    return {error.sqlstate(), {.message = error.what(), .hint = hint}};
}

Descriptor listen_for_backends(const EngineName& name) {
    Descriptor listener = open_socket();
    const sockaddr_un address = engine_address(name);
    if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0) {
        throw with_hint(os_error("listen on a socket"), kSocketHint);
    }
    return listener;
}

// The child gets these two descriptors and the log, and no blocked signal.
void spawn_engine(const Descriptor& listener, const Descriptor& control) {
    const auto lifted = [](const Descriptor& low) {
        return Descriptor::checked(fcntl(low.get(), F_DUPFD_CLOEXEC, protocol::kControlFd + 1),
                                   "copy a descriptor");
    };
    const Descriptor high_listener = lifted(listener);
    const Descriptor high_control = lifted(control);
    std::string path =
        std::filesystem::path(library_path()).replace_filename("quarry-engine/quarry-engine");
    const std::array<char*, 2> arguments{path.data(), nullptr};

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, high_listener.get(), protocol::kListenerFd);
    posix_spawn_file_actions_adddup2(&files, high_control.get(), protocol::kControlFd);
    posix_spawn_file_actions_addclosefrom_np(&files, protocol::kControlFd + 1);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    // Its heap goes on huge pages, unless the administrator has tunables of their own.
    setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 0);  // NOLINT(concurrency-mt-unsafe)

    pid_t pid = 0;
    const int failure =
        posix_spawn(&pid, path.c_str(), &files, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    errno = failure;
    if (failure != 0) {
        const bool scarce = failure == ENOMEM || failure == EAGAIN || failure == ENFILE;
        throw with_hint(os_error(concat("run ", path).c_str()),
                        scarce ? kScarcityHint
                               : "Install quarry again, where the server's user may run programs.");
    }
    engine_pid = pid;
}

protocol::Channel start_engine(const Descriptor& listener) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        throw os_error("create a socket");
    }
    Descriptor ours(ends[0]);
    spawn_engine(listener, Descriptor(ends[1]));
    return protocol::Channel(std::move(ours));
}

// Passes reloads on until the server shuts down. Throws Disconnected when the engine ends.
void supervise(protocol::Channel& control, bool& started) {
    while (ShutdownRequestPending == 0) {
        control.flush();
        if (auto message = control.receive()) {
            if (message->kind() == Kind::error) throw message->get_error();
            started = true;
            shared().with_worker([](WorkerState& worker) { return worker.killed_starts = 0; });
            continue;
        }
        wait_for(WL_SOCKET_READABLE, control.fd(), -1);
        if (ConfigReloadPending != 0) {
            ConfigReloadPending = 0;
            pg::call(ProcessConfigFile, PGC_SIGHUP);
            send_settings(control);
        }
    }
}

void log(const std::string& message) {
    pg::guard([&] { ereport(LOG, errmsg_internal("%s", message.c_str())); });
}

void record_failure(const std::string& reason, const std::string& hint) {
    log(concat("could not start quarry's engine: ", reason));
    const TimestampTz now = GetCurrentTimestamp();
    shared().with_worker([&](WorkerState& worker) {
        worker.failed_at = now;
        strlcpy(worker.failure_hint.data(), hint.c_str(), worker.failure_hint.size());
        return strlcpy(worker.failure.data(), reason.c_str(), worker.failure.size());
    });
}

// A kill from outside says nothing of whether the next start will work, unless it keeps happening.
bool was_killed_by_chance(int status) {
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL &&
           shared().with_worker([](WorkerState& worker) { return ++worker.killed_starts; }) < 2;
}

void run() {
    EngineName name{};
    if (!pg_strong_random(&name, sizeof name)) {
        return record_failure("could not generate a random name",
                              "Check the server's source of random numbers.");
    }
    const bool first = shared().with_worker([&](WorkerState& worker) {
        worker.requested_at = 0;
        if (worker.pid != 0) return false;
        worker.pid = MyProcPid;
        worker.engine = name;
        return true;
    });
    if (!first) return;
    pg::guard([] {
        before_shmem_exit(on_exit, 0);
        pqsignal(SIGQUIT, on_quit);
        pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
        pqsignal(SIGHUP, SignalHandlerForConfigReload);
        BackgroundWorkerUnblockSignals();
    });

    // The listener outlives the handlers, so that a backend that waits on it finds the failure.
    Descriptor listener;
    bool started = false;
    try {
        listener = listen_for_backends(name);
        protocol::Channel control = start_engine(listener);
        say_hello(control, name);
        supervise(control, started);
    } catch (const protocol::Disconnected&) {
        const int status = end_engine();
        const std::string ending = pg::call(wait_result_to_str, status);
        if (!started && !was_killed_by_chance(status)) {
            record_failure(ending,
                           "The server's log has what the program wrote, such as the name of "
                           "a library that is missing.");
        }
        if (started && status != 0) log(concat("quarry's engine ended: ", ending));
    } catch (const Error& error) {
        record_failure(error.what(), error.text().hint.empty() ? kScarcityHint : error.text().hint);
    }
}

}  // namespace
}  // namespace quarry::client

extern "C" PGDLLEXPORT void quarry_worker_main(Datum /*argument*/) {
    quarry::pg::entry(quarry::client::run);
    proc_exit(0);
}
