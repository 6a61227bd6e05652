#include "engine/jobs/running_job.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <thread>

#include "engine/protocol/search.h"

namespace quarry::engine {
namespace {

TEST(RunningJob, LeavesRoomForItsAnswerHoweverLongItsBackendDoesNotRead) {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    protocol::Channel own{Descriptor(ends[0])};
    protocol::Channel backend{Descriptor(ends[1])};
    const int least = 1;  // The system's least buffer holds about six frames.
    ASSERT_EQ(setsockopt(own.fd(), SOL_SOCKET, SO_SNDBUF, &least, sizeof least), 0);

    Engine engine("");
    engine.configure({.loaded_at = 1, .gpus = {}, .host_bytes = 32 * kMiB, .max_threads = 1});
    protocol::Writer open;
    open.begin(protocol::Kind::open)
        .put(protocol::JobOptions{})
        .put_text(search::kWarmJob)
        .put(search::Warming{Metric::l2, false});
    RunningJob job(engine, own, open.take());
    for (int report = 0; report < 12; ++report) {
        job.checkpoint();
        std::this_thread::sleep_for(std::chrono::milliseconds(51));
    }

    own.send(protocol::Kind::tile_done);
    EXPECT_TRUE(own.flush());
    const std::optional<protocol::Message> first = backend.receive();
    EXPECT_TRUE(first && first->kind() == protocol::Kind::progress);
}

}  // namespace
}  // namespace quarry::engine
