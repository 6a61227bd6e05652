#include "extension/pg/temp_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <vector>

extern "C" {
#include <access/parallel.h>
#include <access/xact.h>
#include <catalog/pg_tablespace_d.h>
#include <commands/tablespace.h>
#include <common/file_utils.h>
#include <storage/fd.h>
#include <storage/proc.h>
#include <utils/wait_event.h>
}

namespace quarry::pg {
namespace {

// Keeps a count within an int, and a call short beside a cancel.
constexpr std::size_t kMaxBytesAtOnce = std::size_t{16} << 20;

std::vector<TempFile*> open_files;
bool may_have_files = false;  // that this transaction has handed over

using Path = std::array<char, MAXPGPATH>;

Path folder_of(Oid tablespace) {
    Path path{};
    TempTablespacePath(path.data(), tablespace);
    return path;
}

// The same for the leader of a parallel query and its workers.
Path shared_prefix() {
    Path text{};
    pg_snprintf(text.data(), text.size(), PG_TEMP_FILE_PREFIX "%d.quarry.",
                IsParallelWorker() ? MyProc->lockGroupLeader->pid : MyProcPid);
    return text;
}

Path path_of(const TempFile::Name& name) {
    Path path{};
    pg_snprintf(path.data(), path.size(), "%s/%s%d.%u", folder_of(name.tablespace).data(),
                shared_prefix().data(), name.process, name.number);
    return path;
}

// These raise no error, since the transaction has ended.
template <typename Visit>
void for_each_entry(const char* folder, const Visit& visit) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
         entry.increment(error))
        visit(entry->path());
}

void delete_shared_files(Oid tablespace) {
    for_each_entry(folder_of(tablespace).data(), [](const std::filesystem::path& path) {
        if (path.filename().native().starts_with(shared_prefix().data())) unlink(path.c_str());
    });
}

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

// Closing or deleting a temporary file raises no error.
TempFile::~TempFile() {
    std::erase(open_files, this);
    if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
    if (file_ >= 0) FileClose(file_);
    if (owns_name_ && name_.process != 0) PathNameDeleteTemporaryFile(path_of(name_).data(), false);
}

void TempFile::forget(ResourceReleasePhase /*phase*/, bool /*commit*/, bool /*top_level*/,
                      void* /*unused*/) {
    for (TempFile* file : open_files) {
        if (file->owner_ == CurrentResourceOwner) file->file_ = -1;
    }
}

void TempFile::track() {
    static bool registered = false;
    if (!registered) call(RegisterResourceReleaseCallback, forget, nullptr);
    registered = true;
    open_files.push_back(this);
    owner_ = CurrentResourceOwner;
}

void TempFile::create() {
    static std::uint32_t count = 0;
    track();
    call(PrepareTempTablespaces);
    if (!owns_name_) {
        file_ = call(OpenTemporaryFile, false);
        return;
    }
    const Oid chosen = GetNextTempTableSpace();
    name_ = {OidIsValid(chosen) ? chosen : MyDatabaseTableSpace, MyProcPid, count++};
    MakePGDirectory(folder_of(name_.tablespace).data());  // If that fails, so does the next call.
    file_ = call(PathNameCreateTemporaryFile, path_of(name_).data(), true);
}

void TempFile::borrow(const Name& name) {
    track();
    file_ = call(PathNameOpenTemporaryFile, path_of(name).data(), O_RDONLY);
    if (file_ < 0) throw Error(sqlstate::system_error, {"a shared temporary file has vanished"});
    name_ = name;
}

void TempFile::adopt(const Name& name) {
    borrow(name);
    owns_name_ = true;
}

TempFile::Name TempFile::hand_over() {
    owns_name_ = false;
    may_have_files = true;
    return name_;
}

// A leader cannot know whether its workers have left files, so one that has ever had workers looks.
void TempFile::watch_transactions() {
    const auto at_end = [](XactEvent event, void* /*unused*/) {
        if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
            return;
        if (!std::exchange(may_have_files, false) && MyProc->lockGroupLeader != MyProc) return;
        delete_shared_files(DEFAULTTABLESPACE_OID);
        for_each_entry("pg_tblspc", [](const std::filesystem::path& link) {
            if (const Oid tablespace = atooid(link.filename().c_str()); OidIsValid(tablespace))
                delete_shared_files(tablespace);
        });
    };
    RegisterXactCallback(at_end, nullptr);
}

void TempFile::require_open() const {
    if (file_ < 0) throw std::logic_error("a temporary file was used after its query had ended");
}

void TempFile::append(std::span<const std::byte> bytes) {
    if (owner_ == nullptr) create();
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

// FileSize also opens the descriptor again, if the server has closed it to save one.
std::span<const std::byte> TempFile::map() {
    require_open();
    return mapped_ = guard([&] {
               const off_t bytes = FileSize(file_);
               void* at = bytes < 0 ? MAP_FAILED
                                    : mmap(nullptr, bytes, PROT_READ, MAP_SHARED,
                                           FileGetRawDesc(file_), 0);
               if (at == MAP_FAILED)
                   ereport(ERROR, errcode_for_file_access(),
                           errmsg("could not map a temporary file: %m"));
               return std::span(static_cast<std::byte*>(at), bytes);
           });
}

}  // namespace quarry::pg
