// The rows of one of an aggregate's groups. All groups share one Spill, and so work_mem. In a
// parallel plan, a group also takes over the rows that other processes have left in their files.
#pragma once

#include <map>

#include "extension/kmeans/engine_fit.h"
#include "extension/pg/spill.h"

namespace quarry::kmeans {

// The files of other processes, for as long as the query may need them.
using AdoptedFiles = std::map<pg::TempFile::Name, pg::TempFile>;

class GroupRows {
public:
    GroupRows(std::shared_ptr<pg::Spill> spill, std::uint32_t dimensions)
        : stream_(std::move(spill)), dimensions_(dimensions) {}

    std::uint32_t dimensions() const { return dimensions_; }
    std::uint64_t rows() const { return rows_; }

    // Whole rows.
    void add(std::span<const float> values);

    // Few rows travel in the message, and more in the Spill's file, which must be shareable.
    void save(protocol::Writer& out);
    void load(protocol::Message& saved, AdoptedFiles& files);

    // Visits all rows, in no particular order. More may be added afterwards.
    using Visit = std::function<void(const Matrix&)>;
    void read(const Visit& visit) const;

    // Parallel workers help with the files of other processes.
    void send(EngineRows& fit) const;

    struct Chain {
        pg::TempFile::Name file;
        pg::Spill::Link last;
        std::uint64_t rows;
    };

private:
    pg::Spill::Stream stream_;
    std::uint32_t dimensions_;
    std::uint64_t rows_ = 0;
    std::vector<Chain> chains_;
    AdoptedFiles* files_ = nullptr;
};

}  // namespace quarry::kmeans
