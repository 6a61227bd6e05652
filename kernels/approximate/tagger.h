// Gives each row of a build its tag, which is its list's number or its signature, and calibrates
// the index as the rows go by.
#pragma once

#include "kernels/approximate/calibrator.h"
#include "kernels/kmeans/assigner.h"

namespace quarry::approximate {

struct Tagging {
    Metric metric = Metric::cosine;
    Hashing hashing;  // with no bits, for lists
    std::uint32_t lists = 0;

    std::uint32_t words() const { return lists != 0 ? 1 : words_for(hashing.bits); }
};

// Lists of an inner product go by direction: the nearest unit centroid is the same by both.
inline Metric clustering_metric(Metric metric) {
    return metric == Metric::l2 ? metric : Metric::cosine;
}

class Tagger {
public:
    static constexpr std::size_t kCalibrationBytes = 8 * kMiB;

    // `arrays` is the centroids and then the calibration's queries. It must outlive this.
    Tagger(const Tagging& tagging, std::span<const float> arrays);

    const Tagging& tagging() const { return tagging_; }
    std::size_t queries() const { return queries_.rows(); }

    // All that it holds, with tiles of up to `rows`.
    std::size_t bytes(std::size_t rows) const;

    // On the CPU.
    void tag(Matrix rows, Word* tags, Executor& executor);

    // What a GPU needs to do the same.
    const kmeans::CentringTransform& centroids(Executor& executor);
    const Planes& planes(Executor& executor);
    static kmeans::Listener list_writer(Word* tags);

    // With queries, each tile comes here once it has its tags.
    void calibrate(Matrix rows, const Word* tags, const Calibrator::Pass& pass) {
        calibrator_->add(rows, tags, pass);
    }

    Calibration finish(Executor& executor);

private:
    Tagging tagging_;
    Matrix centroids_;
    Matrix queries_;
    std::unique_ptr<kmeans::CentringTransform> centring_;
    std::unique_ptr<Planes> planes_;
    std::unique_ptr<Calibrator> calibrator_;
};

}  // namespace quarry::approximate
