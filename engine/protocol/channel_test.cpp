#include "engine/protocol/channel.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <numeric>

namespace quarry::protocol {
namespace {

std::pair<Descriptor, Descriptor> sockets() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
    return {Descriptor(ends[0]), Descriptor(ends[1])};
}

TEST(Channel, CarriesFramesOfAnySizeWithoutBlocking) {
    auto [left, right] = sockets();
    Channel sender(std::move(left));
    Channel receiver(std::move(right));
    const std::array<std::size_t, 6> sizes{0, 1, 1019, 1024, 3'000'001, 5};
    std::vector<std::uint32_t> numbers(3'000'001);
    std::iota(numbers.begin(), numbers.end(), 0);
    for (const std::size_t size : sizes) {
        const auto array = std::span<const std::uint32_t>(numbers).first(size);
        sender.send(Kind::tile).put_text("odd").lend_array(array);
    }
    EXPECT_FALSE(sender.flush());

    for (const std::size_t size : sizes) {
        std::optional<Message> message;
        while (!(message = receiver.receive())) sender.flush();
        EXPECT_EQ(message->get_text(), "odd");
        EXPECT_TRUE(std::ranges::equal(message->get_array<std::uint32_t>(),
                                       std::span(numbers).first(size)));
        EXPECT_TRUE(message->exhausted());
    }
}

TEST(Channel, ReportsThatTheOtherEndHasGone) {
    auto [left, right] = sockets();
    Channel channel(std::move(left));
    EXPECT_FALSE(channel.peer_closed());
    right = Descriptor();
    EXPECT_TRUE(channel.peer_closed());
    EXPECT_THROW(channel.receive(), Disconnected);
    channel.send(Kind::finish);
    EXPECT_THROW(channel.flush(), Disconnected);
}

TEST(Message, RefusesAnArrayLongerThanItself) {
    Message message(Kind::tile, BigVector<std::byte>(16, std::byte{0xff}));
    EXPECT_THROW(message.get_array<double>(), Error);
}

}  // namespace
}  // namespace quarry::protocol
