// Lets long work on one thread be watched and cancelled, at no cost to short work.
#pragma once

#include <cstddef>
#include <cstdint>

namespace quarry::tensor {

class Progress {
public:
    Progress() = default;
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    virtual ~Progress() = default;

    // `phase` is a string literal. A total of 0 means that it is unknown.
    void begin(const char* phase, std::uint64_t total) {
        phase_ = phase;
        total_ = total;
        done_ = 0;
    }

    // Counts an item of the phase, which took touching `bytes`.
    void step(std::size_t bytes = 0) {
        ++done_;
        spend(bytes);
    }

    void spend(std::size_t bytes = 0) {
        spent_ += kBytesPerCall + bytes;
        if (spent_ < kBytesPerReport) return;
        spent_ = 0;
        report(phase_, done_, total_);
    }

private:
    // These make a report every few milliseconds.
    static constexpr std::size_t kBytesPerCall = 64;
    static constexpr std::size_t kBytesPerReport = 4 << 20;

    // May throw.
    virtual void report(const char* /*phase*/, std::uint64_t /*done*/, std::uint64_t /*total*/) {}

    const char* phase_ = "starting";
    std::uint64_t done_ = 0;
    std::uint64_t total_ = 0;
    std::size_t spent_ = 0;
};

}  // namespace quarry::tensor
