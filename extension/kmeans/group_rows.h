// The rows of an aggregate's groups. Together they take at most work_mem, and past that they go to
// one temporary file, in which each group is a chain of chunks. A group then costs a few words of
// memory, however many groups there are and however their rows are interleaved.
#pragma once

#include <functional>
#include <memory>
#include <unordered_set>
#include <vector>

#include "extension/pg/temp_file.h"
#include "kernels/kmeans/model.h"

namespace quarry::kmeans {

class GroupRows {
public:
    // What the groups share. It ends with the last of them, and its file with it.
    struct Pool {
        pg::TempFile file;
        std::unordered_set<GroupRows*> buffering;
        std::size_t bytes = 0;
    };

    GroupRows(std::shared_ptr<Pool> pool, std::uint32_t dimensions)
        : pool_(std::move(pool)), dimensions_(dimensions) {}
    GroupRows(const GroupRows&) = delete;
    GroupRows& operator=(const GroupRows&) = delete;
    ~GroupRows();

    std::uint32_t dimensions() const { return dimensions_; }
    std::uint64_t rows() const { return rows_; }

    void add(Vector row);

    // Visits all rows, in no particular order. More may be added afterwards.
    void read(const std::function<void(const Matrix&)>& visit) const;

private:
    // In the file a chunk is its values, and then the Chunk before it.
    struct Chunk {
        std::uint64_t offset = 0;
        std::uint64_t values = 0;  // 0 ends the chain
    };

    static void spill(Pool& pool);

    std::shared_ptr<Pool> pool_;
    std::uint32_t dimensions_;
    std::uint64_t rows_ = 0;
    std::vector<float> buffer_;
    Chunk last_;
};

}  // namespace quarry::kmeans
