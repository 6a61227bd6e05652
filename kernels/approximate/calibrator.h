// Fits an index's Calibration to trial queries, whose true neighbours it finds among all the rows.
//
// Held-out rows alone would teach it only the easy case. So it also tries them as under a filter
// that hides their own topic, and as after a drift that has left their topic without centroids.
// Further queries are unlike any row: blends of several, and random directions.
#pragma once

#include "kernels/approximate/clustering.h"
#include "kernels/approximate/route.h"

namespace quarry::approximate {

class Calibrator {
public:
    struct Options {
        float curvature;
        std::uint64_t seed;
        std::size_t drift_bytes;  // for the codes of the drifted trials' neighbours
    };
    // The model must outlive this. Its radii are needed only at the end.
    Calibrator(const Model& model, Sample held_out, const Options& options);

    static std::size_t bytes(std::uint32_t dimensions, const Options& options);

    static constexpr std::size_t kUnlikeQueries = 256;
    static constexpr std::size_t kMaxQueries = Calibration::kQueries + kUnlikeQueries;
    // For each query: its point, and the key that a row must now be under to matter to it.
    std::vector<const Point*> points() const;
    std::vector<float> limits() const;

    struct Rows {
        CodeArray codes;
        const Labels* labels;  // rows without any do not count
        // Null, or for each query whole words that mark the rows under its limit.
        const std::uint64_t* marks = nullptr;
    };
    void add_rows(const Rows& rows, Executor& executor);
    Calibration finish(Executor& executor);

    enum class Kind : std::uint8_t { plain, unlike, filtered, drifted };

private:
    struct Neighbour {
        float key;
        Labels labels;
        std::uint32_t code = 0;  // its place in Trial::codes

        friend bool operator<(const Neighbour& a, const Neighbour& b) { return a.key < b.key; }
    };
    struct Trial {
        Kind kind;
        std::vector<bool> near_lists = {};    // whose rows are hidden, or whose centroids are gone
        std::vector<Neighbour> nearest = {};  // a heap, until finish()
        std::vector<std::byte> codes = {};    // of those, for a drift

        float limit() const;
    };
    struct Query {
        Point point;
        float own_key;  // of the row that it is; NaN if it is none
        std::vector<Trial> trials;
    };
    struct Walks;

    std::vector<bool> lists_near(const Point& point, double draw) const;
    void compare(Query& query, CodeArray codes, const float* squares, const Labels* labels) const;
    void add_marked_rows(const Rows& rows, Executor& executor);
    Walks walk(const Query& query, Trial& trial) const;

    const Model& model_;
    float curvature_;
    std::uint32_t held_out_;
    std::vector<Query> queries_;
};

}  // namespace quarry::approximate
