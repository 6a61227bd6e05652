// Changes to the rows of a model, which wait until its reading is over and then go through SQL.
#pragma once

#include "extension/cognitive/partitions.h"
#include "kernels/vector/distance.h"

namespace quarry::cognitive {

class ModelEdits {
public:
    explicit ModelEdits(Oid model) : model_(model) {}

    struct Embedded {
        std::string_view token;
        Vector vector;
        double commonality;
    };
    void insert(const Embedded& row, std::string_view column, std::string_view postings);
    void update(const Embedded& row);
    void update_postings(std::string_view token, std::string_view postings);

    // A column's `about` and `profile` move to another of its tokens, if it has one.
    void remove(std::string_view token, bool described);

    void apply();

private:
    enum Stream : std::uint8_t { inserts, vectors, row_lists, removals, streams };

    void run(Stream stream, const std::string& statement) const;

    Oid model_;
    Partitions records_{streams};  // JSON objects
    std::vector<std::string> described_;
};

}  // namespace quarry::cognitive
