#include "extension/pg/temp_file.h"

#include <vector>

extern "C" {
#include <commands/tablespace.h>
#include <storage/fd.h>
#include <utils/wait_event.h>
}

namespace quarry::pg {
namespace {

// Keeps a count within an int, and a call short beside a cancel.
constexpr std::size_t kMaxBytesAtOnce = std::size_t{16} << 20;

std::vector<TempFile*> open_files;

// `move` takes bytes and their offset, and returns how many it moved.
template <typename Move>
void move_all(std::span<std::byte> bytes, std::uint64_t offset, const char* action,
              const Move& move) {
    while (!bytes.empty()) {
        const std::size_t moved = guard([&] {
            CHECK_FOR_INTERRUPTS();
            errno = 0;
            const auto count = move(reinterpret_cast<char*>(bytes.data()),
                                    static_cast<int>(std::min(bytes.size(), kMaxBytesAtOnce)),
                                    static_cast<off_t>(offset));
            if (count <= 0) {
                ereport(ERROR, errcode_for_file_access(),
                        errmsg("could not %s a temporary file: %m", action));
            }
            return static_cast<std::size_t>(count);
        });
        bytes = bytes.subspan(moved);
        offset += moved;
    }
}

}  // namespace

// Closing a temporary file raises no error.
TempFile::~TempFile() {
    std::erase(open_files, this);
    if (file_ >= 0) FileClose(file_);
}

void TempFile::forget(ResourceReleasePhase /*phase*/, bool /*commit*/, bool /*top_level*/,
                      void* /*unused*/) {
    for (TempFile* file : open_files) {
        if (file->owner_ == CurrentResourceOwner) file->file_ = -1;
    }
}

void TempFile::open() {
    static bool registered = false;
    if (!registered) call(RegisterResourceReleaseCallback, forget, nullptr);
    registered = true;
    open_files.push_back(this);
    call(PrepareTempTablespaces);
    file_ = call(OpenTemporaryFile, false);
    owner_ = CurrentResourceOwner;
}

void TempFile::require_open() const {
    if (file_ < 0) throw std::logic_error("a temporary file was used after its query had ended");
}

void TempFile::append(std::span<const std::byte> bytes) {
    if (owner_ == nullptr) open();
    require_open();
    // On 15, FileWrite takes no pointer to const.
    move_all({const_cast<std::byte*>(bytes.data()), bytes.size()}, size_, "write to",
             [&](char* data, int count, off_t offset) {
                 return FileWrite(file_, data, count, offset, WAIT_EVENT_BUFFILE_WRITE);
             });
    size_ += bytes.size();
}

void TempFile::read(std::uint64_t offset, std::span<std::byte> bytes) const {
    require_open();
    move_all(bytes, offset, "read from", [&](char* data, int count, off_t at) {
        return FileRead(file_, data, count, at, WAIT_EVENT_BUFFILE_READ);
    });
}

}  // namespace quarry::pg
