// The order in which one query reads the lists, and how far it has come.
#pragma once

#include "kernels/approximate/model.h"
#include "kernels/approximate/probing.h"

namespace quarry::approximate {

class Route {
public:
    // The model and each query must outlive their use.
    Route(const Model& model, float curvature) : model_(model), curvature_(curvature) {}

    // It leaves out the lists that are marked, from list 1 on.
    void start(const Point& query, const std::vector<bool>& absent = {});

    struct Stop {
        std::uint32_t list;
        float key;    // of its centroid
        float rank;   // the route ascends by this
        float reach;  // the length of the query from there, or at curvature 0 its own
    };
    std::uint32_t lists_read() const { return read_; }
    // The list that next() returns, or kNoList when all have been read.
    std::uint32_t upcoming() const { return read_ < order_.size() ? stop_at(read_).list : kNoList; }

    // For both there must be an upcoming list, as there is at the start.
    Stop next();
    Progress progress(BestRows best) const;

private:
    const Stop& stop_at(std::size_t place) const {
        return stops_[static_cast<std::uint32_t>(order_[place])];
    }
    void look_ahead();
    void open_groups(std::size_t count, std::size_t lists);

    const Model& model_;
    float curvature_;
    const Point* query_ = nullptr;
    std::vector<bool> absent_;
    std::vector<std::pair<float, std::uint32_t>> groups_;
    std::size_t opened_ = 0;
    std::vector<float> keys_;

    std::vector<Stop> stops_;  // of the opened groups
    // Their ranks and places: those read, then some in order, then the rest.
    std::vector<std::uint64_t> order_;
    std::uint32_t read_ = 0;
    std::size_t sorted_ = 0;
    float radius_ = 0;  // of the first few
};

}  // namespace quarry::approximate
