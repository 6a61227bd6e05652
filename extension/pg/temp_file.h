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

    // A file that the other processes of a parallel query can open too. Call one of these first.
    // The first two delete it in the end, unless it has been handed over.
    struct Name {
        Oid tablespace = InvalidOid;
        int process = 0;
        std::uint32_t number = 0;

        friend auto operator<=>(const Name&, const Name&) = default;
    };
    void make_shareable() { owns_name_ = true; }
    void adopt(const Name& name);
    void borrow(const Name& name);
    // Another process, or this one, is to adopt it. If none does, the transaction's end deletes it.
    Name hand_over();
    const Name& name() const { return name_; }

    static void watch_transactions();

    std::uint64_t size() const { return size_; }

    void append(std::span<const std::byte> bytes);
    void read(std::uint64_t offset, std::span<std::byte> bytes) const;
    // All of it, for as long as this lives. Nothing may be appended afterwards.
    std::span<const std::byte> map();

private:
    static void forget(ResourceReleasePhase phase, bool commit, bool top_level, void* unused);
    void track();
    void create();
    void require_open() const;

    int file_ = -1;
    ResourceOwner owner_ = nullptr;
    std::uint64_t size_ = 0;
    Name name_;
    bool owns_name_ = false;
    std::span<std::byte> mapped_;
};

}  // namespace quarry::pg
