// Turns rows of tokens into the rows of each token, within working_bytes().
#pragma once

#include "extension/cognitive/partitions.h"
#include "kernels/cognitive/postings.h"

namespace quarry::cognitive {

// A token goes by its column, and its ordinal among the trained tokens of that.
class Inverter {
public:
    explicit Inverter(std::size_t columns) : streams_(columns), columns_(columns) {}

    // Returns its ordinal. All tokens come before the first row.
    std::uint32_t add_token(std::size_t column, std::uint32_t rows) {
        columns_[column].sizes.push_back(rows);
        return static_cast<std::uint32_t>(columns_[column].sizes.size() - 1);
    }

    // Rows come in ascending order.
    void add(std::size_t column, std::uint32_t ordinal, RowNumber row) {
        columns_[column].waiting.insert(columns_[column].waiting.end(), {ordinal, row});
        if (columns_[column].waiting.size() >= 512) flush(column);
    }

    void finish() {
        for (std::size_t column = 0; column < columns_.size(); ++column) flush(column);
    }

    // Gives the postings of a column's tokens in turn. It reads the column's stream once for as
    // many tokens as fit the memory.
    class Reader {
    public:
        Reader(const Inverter& inverter, std::size_t column)
            : inverter_(inverter), column_(column) {}

        std::string next(std::optional<RowNumber> own) {
            if (next_ == first_ + loaded_.size()) load();
            const std::string& bytes = loaded_.at(next_++ - first_).bytes();
            if (!own) return bytes;
            Postings postings;
            postings.read(bytes);
            PostingsWriter writer(own);
            for (const RowNumber row : postings.rows) writer.add(row);
            return writer.bytes();
        }

    private:
        void load() {
            const std::vector<std::uint32_t>& sizes = inverter_.columns_[column_].sizes;
            first_ = next_;
            loaded_.clear();
            for (std::size_t bytes = 0;
                 bytes < working_bytes() / 2 && first_ + loaded_.size() < sizes.size();) {
                bytes +=
                    2 * sizeof(PostingsWriter) + std::size_t{3} * sizes[first_ + loaded_.size()];
                loaded_.emplace_back();
            }
            inverter_.streams_.for_each(column_, [&](std::string_view record) {
                const auto pairs = take_words(record, record.size() / sizeof(std::uint32_t));
                for (std::size_t i = 0; i < pairs.size(); i += 2) {
                    if (pairs[i] - first_ < loaded_.size())
                        loaded_[pairs[i] - first_].add(pairs[i + 1]);
                }
            });
        }

        const Inverter& inverter_;
        std::size_t column_;
        std::size_t first_ = 0;
        std::size_t next_ = 0;
        std::vector<PostingsWriter> loaded_;
    };

private:
    struct Column {
        std::vector<std::uint32_t> sizes;    // by ordinal
        std::vector<std::uint32_t> waiting;  // pairs of an ordinal and a row
    };

    void flush(std::size_t column) {
        std::vector<std::uint32_t>& waiting = columns_[column].waiting;
        if (!waiting.empty()) streams_.add(column, {bytes_of(std::span(waiting))});
        waiting.clear();
    }

    Partitions streams_;
    std::vector<Column> columns_;
};

}  // namespace quarry::cognitive
