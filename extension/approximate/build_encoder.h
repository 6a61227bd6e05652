// One process's part in a build: tagging the tuples that it reads, and writing them.
#pragma once

#include "extension/approximate/tag_pipe.h"
#include "extension/pg/spill.h"
#include "extension/source/index_rows.h"
#include "extension/storage/builder.h"

namespace quarry::approximate {

class BuildEncoder final : public index::TupleEncoder {
public:
    // As it is, this writes tuples without tags.
    explicit BuildEncoder(index::Builder& builder) : builder_(builder) {}
    BuildEncoder(index::Builder& builder, client::Worker& worker);

    // Gives each its signature or its list first. `arrays` is as a Tagger takes it. The tuples of a
    // list must be written together, so the leader gathers those, in up to `memory_bytes`.
    void tag(const Tagging& tagging, std::span<const float> arrays, std::size_t memory_bytes,
             client::Activity& activity);

    void add(index::Tuple* const& tuple) override;
    void finish() override;

    const char* worker_name() const override { return "build"; }
    bool can_share() const override { return pipe_ ? pipe_->job() != nullptr : !open_pipe_; }
    client::EngineJob* job() override { return pipe_ ? pipe_->job() : nullptr; }
    void share(protocol::Writer& out) const override;
    void combine(std::size_t worker, protocol::Message& report) override;

    // For the leader, after the scan. This writes the lists.
    Calibration finish_tags(client::Activity& activity, protocol::JobStats& stats);

private:
    using Pipe = TagPipe<index::Tuple>;

    bool has_lists() const { return pipe_ && pipe_->tagging().lists != 0; }
    client::RowPipe<index::Tuple>::Receive receiver();
    void gather(const index::Tuple& tuple, std::uint32_t list);
    void send_gathered();

    index::Builder& builder_;
    client::Worker* worker_ = nullptr;
    std::function<void(std::uint32_t)> open_pipe_;  // at the first vector, if no sample had one
    std::unique_ptr<Pipe> pipe_;
    std::deque<pg::Spill::Stream> lists_;  // the leader's, from kNoList on
    std::string gathered_;                 // a worker's, on their way to those
};

}  // namespace quarry::approximate
