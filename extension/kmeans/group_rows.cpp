#include "extension/kmeans/group_rows.h"

namespace quarry::kmeans {
namespace {

constexpr std::size_t kMaxInlineBytes = 64 * kKiB;

Matrix rows_in(std::string_view chunk, std::uint32_t dimensions) {
    return {pg::take_array<float>(chunk, chunk.size() / sizeof(float)), dimensions};
}

void send_chain(const GroupRows::Chain& chain, client::IterativeJob& job, std::uint32_t dimensions,
                const std::function<void(std::uint64_t rows)>& advance) {
    RowWriter writer(job, dimensions);
    pg::TempFile file;
    file.borrow(chain.file);
    pg::Spill::read_chain(file, chain.last, [&](std::string_view chunk) {
        const Matrix some = rows_in(chunk, dimensions);
        for (std::size_t row = 0; row < some.rows(); ++row) writer.add(some.row(row));
        advance(some.rows());
    });
    writer.flush();
}

}  // namespace

QUARRY_WORKER(kmeans) {
    const auto dimensions = worker.arguments().get<std::uint32_t>();
    client::IterativeJob job(worker);
    send_chain(worker.arguments().get_array<GroupRows::Chain>()[worker.number()], job, dimensions,
               [&](std::uint64_t rows) { worker.count(rows); });
    job.detach();
}

void GroupRows::add(std::span<const float> values) {
    if (!values.empty()) stream_.append(pg::bytes_of(values));
    rows_ += values.size() / dimensions_;
}

void GroupRows::save(protocol::Writer& out) {
    std::vector<Chain> chains;
    std::string values;
    if (stream_.spilled() || rows_ * dimensions_ * sizeof(float) > kMaxInlineBytes) {
        const pg::Spill::Link last = stream_.flush();
        chains.push_back({stream_.file().hand_over(), last, rows_});
    } else {
        stream_.for_each_chunk([&](std::string_view chunk) { values += chunk; });
    }
    out.put_array<Chain>(chains).put_text(values);
}

void GroupRows::load(protocol::Message& saved, AdoptedFiles& files) {
    files_ = &files;
    for (const Chain& chain : saved.get_array<Chain>()) {
        if (const auto [file, is_new] = files.try_emplace(chain.file); is_new)
            file->second.adopt(chain.file);
        chains_.push_back(chain);
        rows_ += chain.rows;
    }
    add(rows_in(saved.get_text(), dimensions_).values);
}

void GroupRows::read(const Visit& visit) const {
    const auto visit_chunk = [&](std::string_view chunk) { visit(rows_in(chunk, dimensions_)); };
    stream_.for_each_chunk(visit_chunk);
    for (const Chain& chain : chains_)
        pg::Spill::read_chain(files_->at(chain.file), chain.last, visit_chunk);
}

void GroupRows::send(EngineRows& fit) const {
    const Visit add_rows = [&](const Matrix& some) {
        for (std::size_t i = 0; i < some.rows(); ++i) fit.add(some.row(i));
        fit.activity().advance(some.rows());
    };
    const unsigned wanted = client::Workers::wanted(rows_ * dimensions_ * sizeof(float), false);
    if (wanted == 0 || chains_.size() < 2) return read(add_rows);

    // Each process takes one chain in a round. The query's own workers may still hold their slots
    // during the first.
    client::IterativeJob& job = fit.open(dimensions_);
    for (std::span<const Chain> rest = chains_; !rest.empty();) {
        client::Workers workers("kmeans", std::min<unsigned>(wanted, rest.size() - 1), 0);
        const auto put = [&](protocol::Writer& out) { out.put(dimensions_).put_array(rest); };
        workers.launch(&job, put, nullptr);
        send_chain(rest.front(), job, dimensions_, [&](std::uint64_t rows) {
            workers.poll();
            fit.activity().advance(rows + workers.take_progress());
        });
        workers.finish([&] { fit.activity().advance(workers.take_progress()); });
        rest = rest.subspan(1 + workers.count());
    }
    for (const Chain& chain : chains_) fit.count(chain.rows);
    stream_.for_each_chunk([&](std::string_view chunk) { add_rows(rows_in(chunk, dimensions_)); });
}

}  // namespace quarry::kmeans
