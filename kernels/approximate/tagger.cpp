#include "kernels/approximate/tagger.h"

#include <stdexcept>

namespace quarry::approximate {

Tagger::Tagger(const Tagging& tagging, std::span<const float> arrays) : tagging_(tagging) {
    const Matrix all{arrays, tagging.hashing.dimensions};
    if (all.rows() < tagging.lists || tagging.hashing.bits > kMaxIndexBits)
        throw std::invalid_argument("a build's arguments are inconsistent");
    centroids_ = all.slice(0, tagging.lists);
    queries_ = all.slice(tagging.lists, all.rows() - tagging.lists);
    if (queries_.rows() > 0)
        calibrator_ = std::make_unique<Calibrator>(tagging.metric, queries_, tagging.words());
}

std::size_t Tagger::bytes(std::size_t rows) const {
    return (tagging_.lists != 0 ? kmeans::listing_bytes(centroids_)
                                : Planes::bytes(tagging_.hashing)) +
           (calibrator_ ? calibrator_->bytes(rows) : 0);
}

const kmeans::CentringTransform& Tagger::centroids(Executor& executor) {
    if (!centring_)
        centring_ = std::make_unique<kmeans::CentringTransform>(clustering_metric(tagging_.metric),
                                                                centroids_, executor);
    return *centring_;
}

const Planes& Tagger::planes(Executor& executor) {
    if (!planes_) planes_ = std::make_unique<Planes>(tagging_.hashing, executor);
    return *planes_;
}

// A row with no direction gets no list: kNoCluster and one make kNoList.
kmeans::Listener Tagger::list_writer(Word* tags) {
    static_assert(kmeans::kNoCluster + 1 == kNoList);
    return [tags](std::span<const kmeans::Assignment> found, const auto& /*rows*/) mutable {
        for (const kmeans::Assignment& assignment : found) *tags++ = assignment.cluster + 1;
    };
}

void Tagger::tag(Matrix rows, Word* tags, Executor& executor) {
    if (tagging_.lists == 0) return planes(executor).sign(rows, tags, executor);
    const EncodedRef tile{std::as_bytes(rows.values).data(), rows.values.size_bytes()};
    kmeans::make_cpu_assigner({centroids(executor), executor})->list({&tile, 1}, list_writer(tags));
}

Calibration Tagger::finish(Executor& executor) {
    if (!calibrator_) return {};
    return tagging_.lists != 0 ? calibrator_->for_lists(centroids_, executor)
                               : calibrator_->for_signatures(planes(executor), executor);
}

}  // namespace quarry::approximate
