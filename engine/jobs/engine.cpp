#include "engine/jobs/engine.h"

#include <hwy/targets.h>
#include <malloc.h>
#include <unistd.h>

#include <cstdio>

#include "engine/protocol/host.h"
#include "kernels/core/build.h"

namespace quarry::engine {

void stop(std::string_view reason, int status) {
    if (!reason.empty()) std::fputs(concat("quarry-engine: ", reason, "\n").c_str(), stderr);
    _exit(status);
}

void Engine::hello(protocol::Message& message) {
    if (const std::string_view build = message.get_text(); build != kBuild) {
        throw Error(sqlstate::object_not_in_prerequisite_state,
                    {"quarry's library and its engine come from different builds",
                     concat("The library is ", build, ", and the engine is ", kBuild, "."),
                     "Finish installing quarry, then restart the server."});
    }
    const auto cluster = message.get<protocol::ClusterName>();
    {
        const std::lock_guard lock(mutex_);
        if (!cluster_) cluster_ = cluster;
        if (cluster != *cluster_) {
            throw Error(sqlstate::object_not_in_prerequisite_state,
                        {.message = "quarry's engine belongs to another cluster",
                         .hint = "Try again, which starts this cluster's own."});
        }
    }
    configure(message.get<protocol::Settings>());
}

void Engine::configure(const protocol::Settings& settings) {
    {
        const std::lock_guard lock(mutex_);
        if (settings.loaded_at > settings_.loaded_at) {
            // Only the end of the process gives a GPU's context back.
            if (gpus_.asked() && settings.gpus != settings_.gpus) {
                stop("quarry.gpus has changed", 0);
            }
            settings_ = settings;
            host_.set_limit(settings.host_bytes);
            limit_cache();
            copy_rights_.set_limit(settings.headroom() / 2);
            threads_.resize(settings.max_threads);
            gpus_.configure(settings);
        }
    }
    cache_.trim(gpus_.opened());
}

// Under the mutex.
void Engine::limit_cache() {
    cache_.budget().set_limit(std::min(settings_.host_bytes - settings_.headroom(), affordable_));
}

std::chrono::milliseconds Engine::yield_memory() {
    // About as fast as a few processes can touch new pages.
    constexpr std::int64_t kBytesPerMillisecond = 4 * kMiB;

    // Read first, so that a tile that is cached meanwhile makes the limit too low and not too high.
    const auto cached = static_cast<std::int64_t>(cache_.budget().used());
    const std::int64_t spare = spare_memory("/");
    {
        const std::lock_guard lock(mutex_);
        affordable_ = static_cast<std::uint64_t>(std::max<std::int64_t>(cached + spare, 0));
        limit_cache();
    }
    if (spare < 0) {
        cache_.trim({});
        malloc_trim(0);
    }
    const bool empty = cache_.budget().used() == 0 && open_jobs == 0;
    return std::chrono::milliseconds(
        std::clamp<std::int64_t>(spare / kBytesPerMillisecond, empty ? 100 : 10, 500));
}

protocol::Settings Engine::settings() const {
    const std::lock_guard lock(mutex_);
    return settings_;
}

void Engine::describe_devices(protocol::Writer& out) {
    const std::int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
    out.put(protocol::DeviceRow{.usable = true,
                                .threads = threads_.size(),
                                .total_bytes = host_limits().bytes,
                                .limit_bytes = host_.limit(),
                                .used_bytes = host_.used()})
        .put_text(hwy::TargetName(targets & -targets))
        .put_text("");
    gpus_.describe(out);
}

std::chrono::nanoseconds Engine::idle_time() const {
    if (open_jobs != 0) return {};
    return std::chrono::steady_clock::now() - worked_at_.load();
}

bool Engine::idle_too_long() const {
    const std::chrono::seconds timeout(settings().idle_seconds);
    return timeout.count() > 0 && idle_time() >= timeout;
}

}  // namespace quarry::engine
