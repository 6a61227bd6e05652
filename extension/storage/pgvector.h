// pgvector's operators sum in float32, in an order of the compiler's choosing, so they may put near
// ties in another order than the float64 distances do. A scan therefore applies the operator
// itself, and holds a row back until no row that is yet to come can be nearer.
#pragma once

#include <algorithm>
#include <cmath>

#include "extension/storage/format.h"
#include "kernels/vector/distance.h"

namespace quarry::index {

class OperatorBound {
public:
    // `meta` must have been read after the snapshot was taken.
    OperatorBound(Metric metric, Vector query, const Meta& meta)
        : metric_(metric),
          // A sum of n rounded products is off by at most n 2^-24 of the sum of their sizes, in any
          // order. The rest covers the differences under L2, terms of second order, and float64.
          rounding_(static_cast<double>(query.size() + 4) * 0x1p-24 * 1.01),
          underflow_(static_cast<double>(query.size()) * 0x1p-149),
          longest_product_(norm(query) * meta.longest),
          tame_(std::min(norm(query), meta.shortest) > 0x1p-40 &&
                std::max(norm(query), meta.longest) < 0x1p63) {}

    // Never falls as the distance rises. Where a sum may leave the range of float32 nothing is
    // known, and the scan must see every row before it returns one.
    double least(double distance) const {
        switch (metric_) {
            case Metric::l2:
                return std::sqrt(std::max(distance * distance * (1 - rounding_) - underflow_, 0.0));
            case Metric::ip:
                if (longest_product_ > 0x1p126) return -HUGE_VAL;
                return distance - rounding_ * longest_product_ - underflow_;
            case Metric::cosine:
                return tame_ ? distance - 2 * rounding_ : -HUGE_VAL;
        }
        return -HUGE_VAL;
    }

private:
    Metric metric_;
    double rounding_;
    double underflow_;
    double longest_product_;
    bool tame_;
};

}  // namespace quarry::index
