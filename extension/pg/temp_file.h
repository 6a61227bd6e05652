// A temporary file that obeys temp_file_limit and temp_tablespaces.
#pragma once

#include <cstdint>
#include <span>

#include "extension/pg/guard.h"

extern "C" {
#include <utils/resowner.h>
}

namespace quarry::pg {

// It may outlive a call, in state that a memory context destroys: after an error the file goes with
// its resource owner, and this object then leaves it alone. The first append creates it.
class TempFile {
public:
    TempFile() = default;
    TempFile(const TempFile&) = delete;
    TempFile& operator=(const TempFile&) = delete;
    ~TempFile();

    std::uint64_t size() const { return size_; }

    void append(std::span<const std::byte> bytes);
    void read(std::uint64_t offset, std::span<std::byte> bytes) const;

private:
    static void forget(ResourceReleasePhase phase, bool commit, bool top_level, void* unused);
    void open();
    void require_open() const;

    int file_ = -1;
    ResourceOwner owner_ = nullptr;
    std::uint64_t size_ = 0;
};

}  // namespace quarry::pg
