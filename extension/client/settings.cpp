#include "extension/client/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <optional>

#include "engine/protocol/host.h"
#include "extension/pg/guard.h"
#include "kernels/core/device.h"

extern "C" {
#include <access/parallel.h>
#include <postmaster/bgworker_internals.h>
#include <utils/guc.h>
#include <utils/guc_tables.h>
#include <utils/timestamp.h>
}

namespace quarry::client {
namespace {

using protocol::Processor;

constexpr int kMaxThreads = 1024;
constexpr int kMinHostMiB = 32;
constexpr int kMinDeviceMiB = kMinWorkspaceBytes / kMiB;

constexpr std::array<config_enum_entry, 4> kProcessors{{
    {"auto", static_cast<int>(Processor::automatic), false},
    {"cpu", static_cast<int>(Processor::cpu), false},
    {"gpu", static_cast<int>(Processor::gpu), false},
    {nullptr, 0, false},
}};

constexpr auto kStrategyNames = [] {
    std::array<config_enum_entry, reduction::kStrategies.size() + 1> entries{};
    for (const reduction::Strategy strategy : reduction::kStrategies) {
        entries[static_cast<std::size_t>(strategy)] = {name_of(strategy),
                                                       static_cast<int>(strategy), false};
    }
    return entries;
}();

int strategy = static_cast<int>(reduction::Strategy::automatic);
int processor = static_cast<int>(Processor::automatic);
int threads = 0;
char* gpus = nullptr;
int device_mib = 0;
int host_mib = 0;
int max_threads = 0;
int idle_seconds = 3600;
double target_recall = 0.95;
int probes = 0;
int parallel_workers = -1;
bool enable_custom_scan = true;

constexpr std::array kClusterSettings{"quarry.gpus", "quarry.device_memory", "quarry.host_memory",
                                      "quarry.max_threads", "quarry.idle_timeout"};

// The engine takes these from whoever has read the file last, but not if it was at this time.
TimestampTz doubtful_reload = 0;

const HostLimits& this_host() {
    static const HostLimits host = host_limits();
    return host;
}

std::string_view trimmed(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    return text.substr(0, text.find_last_not_of(" \t") + 1);
}

bool is_word(std::string_view text, std::string_view word) {
    return text.size() == word.size() && pg_strncasecmp(text.data(), word.data(), word.size()) == 0;
}

std::optional<protocol::GpuList> parse_gpus(std::string_view text) {
    protocol::GpuList list{.all = is_word(trimmed(text), "all")};
    if (list.all || is_word(trimmed(text), "none")) return list;
    while (list.count < protocol::GpuList::kMax) {
        const std::size_t comma = text.find(',');
        const std::string_view item = trimmed(text.substr(0, comma));
        const auto [end, error] =
            std::from_chars(item.begin(), item.end(), list.ordinals[list.count++]);
        if (error != std::errc() || end != item.end()) break;
        if (comma == std::string_view::npos) return list;
        text.remove_prefix(comma + 1);
    }
    return std::nullopt;
}

bool check_gpus(char** value, void** /*extra*/, GucSource /*source*/) {
    if (*value != nullptr && parse_gpus(*value)) return true;
    GUC_check_errdetail("Use all, none, or up to %zu device numbers such as 0,1.",
                        protocol::GpuList::kMax);
    return false;
}

template <int Least>
bool check_memory(int* value, void** /*extra*/, GucSource /*source*/) {
    if (*value == 0 || *value >= Least) return true;
    GUC_check_errdetail("The least is %dMB, and 0 chooses by itself.", Least);
    return false;
}

// Until quarry is loaded, the server takes a client's value for any of its settings, and that hides
// the file's. When the setting is defined the client's is refused, and the default is all that is
// left until the next reload.
bool client_hides_the_file() {
#if PG_VERSION_NUM >= 160000
    int count = 0;
    config_generic** all = get_guc_variables(&count);
#else
    const int count = GetNumConfigOptions();
    config_generic** all = get_guc_variables();
#endif
    return std::any_of(all, all + count, [](const config_generic* setting) {
        return setting->reset_source > PGC_S_ARGV &&
               std::ranges::any_of(kClusterSettings, [&](const char* name) {
                   return pg_strcasecmp(setting->name, name) == 0;
               });
    });
}

}  // namespace

void define_settings() {
    if (client_hides_the_file()) doubtful_reload = PgReloadTime;
    DefineCustomEnumVariable("quarry.processor", "Where this session's jobs run.",
                             "auto takes a GPU when there is one and the job is large enough.",
                             &processor, processor, kProcessors.data(), PGC_USERSET, 0, nullptr,
                             nullptr, nullptr);
    DefineCustomIntVariable("quarry.threads",
                            "The most CPU threads for one of this session's jobs.",
                            "0 means quarry.max_threads.", &threads, threads, 0, kMaxThreads,
                            PGC_USERSET, 0, nullptr, nullptr, nullptr);
    DefineCustomIntVariable(
        "quarry.parallel_workers",
        "How many parallel workers help this session to read a table or an index.",
        "-1 goes by its size. max_parallel_workers limits the number.", &parallel_workers,
        parallel_workers, -1, MAX_PARALLEL_WORKER_LIMIT, PGC_USERSET, 0, nullptr, nullptr, nullptr);
    DefineCustomEnumVariable(
        "quarry.reduction_strategy", "How the threads of this session's jobs share a result.",
        "auto goes by the result's size, the threads and the memory limit.", &strategy, strategy,
        kStrategyNames.data(), PGC_USERSET, 0, nullptr, nullptr, nullptr);
    DefineCustomRealVariable(
        "quarry.target_recall",
        "The share of the true neighbours that an approximate index should find.",
        "1 makes every search exact.", &target_recall, target_recall, 0, 1, PGC_USERSET,
        GUC_EXPLAIN, nullptr, nullptr, nullptr);
    DefineCustomIntVariable(
        "quarry.probes", "How far an approximate index searches, whatever the recall.",
        "Lists, or for lsh bits beyond the expected. 0 goes by quarry.target_recall.", &probes,
        probes, 0, INT_MAX, PGC_USERSET, GUC_EXPLAIN, nullptr, nullptr, nullptr);
    DefineCustomBoolVariable(
        "quarry.enable_custom_scan", "Lets the planner use quarry's own scan nodes.",
        "Without it, an index serves only ORDER BY its operator, exactly.", &enable_custom_scan,
        enable_custom_scan, PGC_USERSET, GUC_EXPLAIN, nullptr, nullptr, nullptr);
    DefineCustomStringVariable("quarry.gpus", "The GPUs that the engine uses.",
                               "all, none, or a list of device numbers.", &gpus, "all", PGC_SIGHUP,
                               0, check_gpus, nullptr, nullptr);
    DefineCustomIntVariable("quarry.device_memory",
                            "The most memory that the engine takes on each GPU.",
                            "0 means four fifths of what is free when the engine opens the GPU.",
                            &device_mib, device_mib, 0, INT_MAX, PGC_SIGHUP, GUC_UNIT_MB,
                            check_memory<kMinDeviceMiB>, nullptr, nullptr);
    DefineCustomIntVariable(
        "quarry.host_memory", "The most memory that the engine takes for its cache and jobs.",
        "0 means a quarter of the machine's memory, or of the cgroup's limit.", &host_mib, host_mib,
        0, INT_MAX, PGC_SIGHUP, GUC_UNIT_MB, check_memory<kMinHostMiB>, nullptr, nullptr);
    DefineCustomIntVariable(
        "quarry.max_threads", "The most CPU threads that work for all jobs together.",
        "0 means the cores that the server may use, less one in eight.", &max_threads, max_threads,
        0, kMaxThreads, PGC_SIGHUP, 0, nullptr, nullptr, nullptr);
    DefineCustomIntVariable("quarry.idle_timeout",
                            "How long the engine keeps its cache and GPUs without work.",
                            "0 means for as long as the server runs.", &idle_seconds, idle_seconds,
                            0, INT_MAX, PGC_SIGHUP, GUC_UNIT_S, nullptr, nullptr, nullptr);
    MarkGUCPrefixReserved("quarry");
}

bool custom_scan_enabled() { return enable_custom_scan; }

// A worker takes about as long to start as a process does to read this much.
unsigned workers_for(std::uint64_t bytes) {
    constexpr std::uint64_t kBytesEach = 24 * kMiB;
    const std::uint64_t wanted =
        parallel_workers >= 0 ? static_cast<std::uint64_t>(parallel_workers)
                              : std::min<std::uint64_t>(bytes / kBytesEach, this_host().cores - 1);
    return static_cast<unsigned>(std::min<std::uint64_t>(wanted, max_parallel_workers));
}

protocol::Settings cluster_settings() {
    const HostLimits& host = this_host();
    const auto bytes = [](int mib) { return static_cast<std::uint64_t>(mib) * kMiB; };
    // A parallel worker has its leader's values, and the postmaster's time.
    const bool doubtful = PgReloadTime == doubtful_reload || IsParallelWorker();
    return {.loaded_at = doubtful ? 0 : PgReloadTime,
            .gpus = parse_gpus(gpus).value_or(protocol::GpuList{}),
            .device_bytes = bytes(device_mib),
            .host_bytes =
                host_mib != 0 ? bytes(host_mib) : std::max(host.bytes / 4, bytes(kMinHostMiB)),
            .max_threads = max_threads != 0 ? static_cast<std::uint32_t>(max_threads)
                                            : host.cores - host.cores / 8,
            .idle_seconds = static_cast<std::uint32_t>(idle_seconds)};
}

protocol::JobOptions session_options() {
    return {static_cast<Processor>(processor), static_cast<std::uint32_t>(threads)};
}

approximate::Effort search_effort() { return {target_recall, static_cast<std::uint32_t>(probes)}; }

reduction::Strategy reduction_strategy() { return static_cast<reduction::Strategy>(strategy); }

}  // namespace quarry::client
