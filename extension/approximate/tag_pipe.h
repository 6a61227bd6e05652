// Gives rows their tags, in the engine or, if there is none, in the backend.
#pragma once

#include "engine/protocol/approximate.h"
#include "extension/job/row_pipe.h"

namespace quarry::approximate {

// Used like a RowPipe.
template <typename Note>
class TagPipe {
public:
    using Pipe = client::RowPipe<Note>;

    // `arrays` is as a Tagger takes it.
    TagPipe(const Tagging& tagging, std::span<const float> arrays, Pipe::Receive receive,
            client::Activity& activity)
        : tagging_(tagging), receive_(std::move(receive)) {
        const auto put = [&](protocol::Writer& out) { out.put(tagging).lend_array(arrays); };
        client::with_fallback(
            [&] { pipe_through(std::make_unique<client::EngineJob>(kTagJob, put, activity)); },
            [&] { tagger_ = std::make_unique<Tagger>(tagging, arrays); });
    }

    // A worker's, from what the leader's has shared.
    TagPipe(client::Worker& worker, Pipe::Receive receive)
        : tagging_(worker.arguments().get<Tagging>()), receive_(std::move(receive)) {
        pipe_through(std::make_unique<client::EngineJob>(worker));
    }

    const Tagging& tagging() const { return tagging_; }

    // Null if there is no engine, and then no worker can help.
    client::EngineJob* job() const { return pipe_ ? &pipe_->job() : nullptr; }
    void share(protocol::Writer& out) const { out.put(tagging_); }

    void add(Vector row, Note note) {
        if (pipe_) return pipe_->add(row, std::move(note));
        append(values_, row);
        notes_.push_back(std::move(note));
        if (notes_.size() == protocol::piped_tile_rows(row.size())) tag_here();
    }

    // Hands out all the tags that are still to come.
    void drain() {
        if (pipe_) return pipe_->drain();
        if (!notes_.empty()) tag_here();
    }

    // For the leader, once all are drained.
    Calibration finish(protocol::JobStats& stats) {
        if (pipe_) return pipe_->job().finish(stats).template get<Calibration>();
        stats.rows = rows_;
        return tagger_->finish(executor_);
    }

private:
    void pipe_through(std::unique_ptr<client::EngineJob> job) {
        const typename Pipe::Shape shape{tagging_.hashing.dimensions,
                                         tagging_.words() * sizeof(Word)};
        pipe_ = std::make_unique<Pipe>(std::move(job), shape, receive_);
    }

    void tag_here() {
        const Matrix rows{values_, tagger_->tagging().hashing.dimensions};
        const std::size_t words = tagger_->tagging().words();
        std::vector<Word> tags(rows.rows() * words);
        tagger_->tag(rows, tags.data(), executor_);
        if (tagger_->queries() > 0) {
            TimeSlice time_slice;
            tagger_->calibrate(rows, tags.data(),
                               {search::Precision::int8, *search::make_cpu_coarse_scan(executor_),
                                time_slice, executor_, Tagger::kCalibrationBytes});
        }
        for (std::size_t i = 0; i < rows.rows(); ++i)
            receive_(rows.row(i), notes_[i],
                     std::as_bytes(std::span(tags).subspan(i * words, words)));
        rows_ += rows.rows();
        values_.clear();
        notes_.clear();
    }

    Tagging tagging_;
    Pipe::Receive receive_;
    std::unique_ptr<Pipe> pipe_;

    SerialExecutor executor_{pg::check_interrupts};
    std::unique_ptr<Tagger> tagger_;
    BigVector<float> values_;
    std::vector<Note> notes_;
    std::uint64_t rows_ = 0;
};

}  // namespace quarry::approximate
