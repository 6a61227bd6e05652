// A query in the forms that a search of lists needs.
#pragma once

#include "kernels/approximate/inverted_lists.h"

namespace quarry::approximate {

class ProbeQuery {
public:
    explicit ProbeQuery(const InvertedLists& lists)
        : lists_(lists),
          point_(lists.quantizer().dimensions()),
          values_(lists.quantizer().dimensions()),
          rotated_(lists.rotation().bits()) {}

    // Returns false if the centred space cannot hold it.
    bool set(Vector query) {
        const search::CentringTransform& quantizer = lists_.quantizer();
        const auto polar = quantizer.place_query(query, values_);
        if (polar.kind != search::CentringTransform::Kind::regular) return false;
        const auto weight = static_cast<float>(quantizer.weight(polar.norm));
        for (float& value : values_) value *= weight;
        point_.set(values_);
        lists_.rotation().rotate(values_, rotated_, scratch_);
        table_.set(rotated_);
        return true;
    }

    const Point& point() const { return point_; }
    const QueryTable& table() const { return table_; }

private:
    const InvertedLists& lists_;
    Point point_;
    QueryTable table_;
    std::vector<float> values_;
    std::vector<float> rotated_;
    std::vector<float> scratch_;
};

}  // namespace quarry::approximate
