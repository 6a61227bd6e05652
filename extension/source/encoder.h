// What a feature supplies to read a relation. The leader has one encoder, and each parallel worker
// makes another from what the leader's shares. They get the rows between them. Where there are
// workers, each process gets its share in the order of the rows' ids.
#pragma once

#include "extension/job/workers.h"
#include "extension/pg/function.h"

namespace quarry::source {

// It lasts for one call, as does whatever that call allocates.
struct Row {
    std::span<const pg::Value> values;
    // Orders rows as (tableoid, ctid) does, or as a scan of the view meets them.
    std::uint64_t id;
};

template <typename RowType>
class EncoderOf {
public:
    EncoderOf() = default;
    EncoderOf(const EncoderOf&) = delete;
    EncoderOf& operator=(const EncoderOf&) = delete;
    virtual ~EncoderOf() = default;

    virtual void add(const RowType& row) = 0;
    // After the process's last row. A worker's encoder reports to its leader now, if not before.
    virtual void finish() {}

    // The rest is for the leader's.

    // The QUARRY_WORKER that makes an encoder like this one; null if none may.
    virtual const char* worker_name() const { return nullptr; }
    // Workers start once this holds, which may take the first row.
    virtual bool can_share() const { return true; }
    // The job that they attach to, if any, and their arguments.
    virtual client::EngineJob* job() { return nullptr; }
    virtual void share(protocol::Writer& /*out*/) const {}

    virtual void combine(std::size_t /*worker*/, protocol::Message& /*report*/) {}

    client::Workers::Receive combiner() {
        return [this](std::size_t worker, protocol::Message& report) { combine(worker, report); };
    }
};

using Encoder = EncoderOf<Row>;

// Brings results of a fixed size, such as one for each row, to the leader.
template <protocol::Plain Result>
class ResultQueue {
public:
    using Receive = std::function<void(const Result&)>;

    explicit ResultQueue(Receive receive) : receive_(std::move(receive)) {}
    explicit ResultQueue(client::Worker& worker) : worker_(&worker) {}

    void add(const Result& result) {
        if (worker_ == nullptr) return receive_(result);
        waiting_.push_back(result);
        if (waiting_.size() * sizeof result >= 32 * kKiB) flush();
    }

    // A worker's last report may have more fields.
    void flush(const client::Put& put_more = [](protocol::Writer&) {}) {
        if (worker_ == nullptr) return;
        worker_->report([&](protocol::Writer& out) { put_more(out.put_array<Result>(waiting_)); });
        waiting_.clear();
    }

    void combine(protocol::Message& report) const {
        for (const Result& result : report.get_array<Result>()) receive_(result);
    }

private:
    Receive receive_;
    client::Worker* worker_ = nullptr;
    std::vector<Result> waiting_;
};

}  // namespace quarry::source
