// quarry-engine: one for each cluster, started by the extension's background worker.
#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "engine/server/server.h"

namespace quarry::engine {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kTrimPeriod(400);

// In a container the postmaster adopts an orphaned engine, and takes a death by signal for a crash.
void handle_signals() {
    for (const int signal : {SIGTERM, SIGQUIT}) std::signal(signal, [](int) { _exit(0); });
    for (const int signal : {SIGHUP, SIGINT, SIGPIPE, SIGUSR1, SIGUSR2}) {
        std::signal(signal, SIG_IGN);
    }
}

void prepare_process() {
    // Jobs that follow each other use the same pages. See trim_heap().
    // NOLINTBEGIN(concurrency-mt-unsafe): there is no second thread yet
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
    mallopt(M_TRIM_THRESHOLD, 256 * kMiB);
    // NOLINTEND(concurrency-mt-unsafe)

    // When memory runs out, losing the engine loses nothing, and losing a backend resets them all.
    std::ofstream("/proc/self/oom_score_adj") << 1000;
    if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

// Free pages go back to the system at the first pause, and whenever they outgrow the jobs' share.
void trim_heap(const Engine& engine) {
    if (engine.idle_time() > kTrimPeriod || mallinfo2().fordblks > engine.settings().headroom()) {
        malloc_trim(0);
    }
}

// Returns false if the worker has gone.
bool hear(Engine& engine, protocol::Channel& control, int milliseconds) {
    pollfd readable{control.fd(), POLLIN, 0};
    poll(&readable, 1, milliseconds);
    try {
        while (true) {
            std::optional<protocol::Message> message = control.receive();
            if (!message) return true;
            if (message->kind() == protocol::Kind::hello) {
                engine.hello(*message);
            } else {
                engine.configure(message->get<protocol::Settings>());
            }
        }
    } catch (const protocol::Disconnected&) {
        return false;
    }
}

[[noreturn]] void run() {
    struct stat status {};
    if (fstat(protocol::kControlFd, &status) != 0 || !S_ISSOCK(status.st_mode)) {
        stop("the quarry extension starts this program when it needs it", 2);
    }
    handle_signals();
    prepare_process();

    protocol::Channel control{Descriptor(protocol::kControlFd)};
    const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    Engine engine(folder / "quarry-cuda.so");
    try {
        if (!hear(engine, control, -1)) stop("", 0);
        auto pause = engine.yield_memory();
        const Server server(engine, Descriptor(protocol::kListenerFd));
        control.send(protocol::Kind::result);
        control.flush();
        for (auto trimmed_at = Clock::now();
             hear(engine, control, static_cast<int>(pause.count())) && !engine.idle_too_long();
             pause = engine.yield_memory()) {
            if (Clock::now() - trimmed_at < kTrimPeriod) continue;
            trim_heap(engine);
            trimmed_at = Clock::now();
        }
        stop("", 0);
    } catch (const Error& error) {
        control.send(protocol::Kind::error).put_error(error);
        control.flush();
        stop(error.what(), 1);
    }
}

}  // namespace
}  // namespace quarry::engine

int main() {
    try {
        quarry::engine::run();
    } catch (const std::exception& error) {
        quarry::engine::stop(error.what(), 1);
    }
}
