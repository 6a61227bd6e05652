// With n tokens whose input vectors sum to s, token i has the context h = (s - input[i]) / (n - 1).
// Its step moves h along g[i], a weighted sum of output vectors. Every other token is part of that
// context, so token i's own input gains the sum of all g less g[i]: linear work, not quadratic.
#include "kernels/cognitive/word2vec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cognitive/word2vec_cpu.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace quarry::cognitive::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, kLineFloats>;
using Lanes = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr std::size_t kLanes = hn::MaxLanes(kTag);

// For each token: the negatives, and then itself.
constexpr std::size_t kTargets = kNegatives + 1;
using Scores = std::array<std::array<float, kMaxSentence>, kTargets>;

// Leaves each token's context in the scratch, after the sum.
HWY_INLINE void score(const TrainingStep& training, Scores& scores) {
    const std::size_t stride = training.stride;
    const std::array<float*, kNegatives> negatives = training.negatives;
    float* const sum = training.scratch;
    for (std::size_t at = 0; at < stride; at += kLanes) {
        Lanes total = hn::Zero(kTag);
        for (const float* token : training.tokens)
            total = hn::Add(total, hn::Load(kTag, token + at));
        hn::Store(total, kTag, sum + at);
    }
    const Lanes share = hn::Set(kTag, 1 / static_cast<float>(training.tokens.size() - 1));
    for (std::size_t i = 0; const float* token : training.tokens) {
        float* const contexts = sum + (i + 1) * stride;
        std::array<Lanes, kTargets> products;
        products.fill(hn::Zero(kTag));
        for (std::size_t at = 0; at < stride; at += kLanes) {
            const Lanes context =
                hn::Mul(hn::Sub(hn::Load(kTag, sum + at), hn::Load(kTag, token + at)), share);
            hn::Store(context, kTag, contexts + at);
            HWY_UNROLL(8)
            for (std::size_t k = 0; k < kTargets; ++k) {
                const float* output = (k < kNegatives ? negatives[k] : token) + stride;
                products[k] = hn::MulAdd(context, hn::Load(kTag, output + at), products[k]);
            }
        }
        HWY_UNROLL(8)
        for (std::size_t k = 0; k < kTargets; ++k) {
            scores[k][i] = hn::GetLane(hn::SumOfLanes(kTag, products[k]));
        }
        ++i;
    }
}

// The logistic function to within 0.002, with exp(-x) as (1 - x / 256)^256.
HWY_INLINE Lanes logistic(Lanes x) {
    const Lanes one = hn::Set(kTag, 1);
    x = hn::Min(hn::Max(x, hn::Set(kTag, -16)), hn::Set(kTag, 16));
    Lanes power = hn::NegMulAdd(x, hn::Set(kTag, 1.0F / 256), one);
    for (int i = 0; i < 8; ++i) power = hn::Mul(power, power);
    return hn::Div(one, hn::Add(one, power));
}

// Turns scores into the lengths of steps. A token is no negative for itself.
HWY_INLINE void weigh(const TrainingStep& training, Scores& scores) {
    const std::size_t count = training.tokens.size();
    const Lanes rate = hn::Set(kTag, training.rate);
    for (std::size_t k = 0; k < kTargets; ++k) {
        const Lanes truth = hn::Set(kTag, k == kNegatives ? 1 : 0);
        for (std::size_t i = 0; i < count; i += kLanes) {
            const Lanes error = hn::Sub(truth, logistic(hn::LoadU(kTag, &scores[k][i])));
            hn::StoreU(hn::Mul(error, rate), kTag, &scores[k][i]);
        }
        for (std::size_t i = 0; k < kNegatives && i < count; ++i) {
            if (training.tokens[i] == training.negatives[k]) scores[k][i] = 0;
        }
    }
}

HWY_INLINE void add_to(float* place, Lanes lanes) {
    hn::Store(hn::Add(hn::Load(kTag, place), lanes), kTag, place);
}

HWY_INLINE void step(const TrainingStep& training, const Scores& steps) {
    const std::size_t stride = training.stride;
    const std::span<float* const> tokens = training.tokens;
    const Lanes kept = hn::Set(kTag, training.kept);
    for (std::size_t at = 0; at < stride; at += kLanes) {
        std::array<Lanes, kNegatives> negatives;
        std::array<Lanes, kNegatives> moves;
        HWY_UNROLL(8)
        for (std::size_t k = 0; k < kNegatives; ++k) {
            negatives[k] = hn::Load(kTag, training.negatives[k] + stride + at);
            moves[k] = hn::Zero(kTag);
        }
        Lanes total = hn::Zero(kTag);
        const float* contexts = training.scratch + at;
        for (std::size_t i = 0; i < tokens.size(); ++i) {
            float* const input = tokens[i] + at;
            const Lanes context = hn::Load(kTag, contexts += stride);
            const Lanes output = hn::Load(kTag, input + stride);
            const Lanes own = hn::Set(kTag, steps[kNegatives][i]);
            Lanes gradient = hn::Mul(own, output);
            HWY_UNROLL(8)
            for (std::size_t k = 0; k < kNegatives; ++k) {
                const Lanes length = hn::Set(kTag, steps[k][i]);
                gradient = hn::MulAdd(length, negatives[k], gradient);
                moves[k] = hn::MulAdd(length, context, moves[k]);
            }
            hn::Store(hn::MulAdd(own, context, hn::Mul(kept, output)), kTag, input + stride);
            hn::Store(hn::MulSub(kept, hn::Load(kTag, input), gradient), kTag, input);
            total = hn::Add(total, gradient);
        }
        HWY_UNROLL(8)
        for (std::size_t k = 0; k < kNegatives; ++k) {
            add_to(training.negatives[k] + stride + at, moves[k]);
        }
        for (float* token : tokens) add_to(token + at, total);
    }
}

void step_kernel(const TrainingStep& training) {
    Scores scores{};
    score(training, scores);
    weigh(training, scores);
    step(training, scores);
}

}  // namespace quarry::cognitive::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quarry::cognitive {

HWY_EXPORT(step_kernel);

void take_step(const TrainingStep& training) { HWY_DYNAMIC_DISPATCH(step_kernel)(training); }

}  // namespace quarry::cognitive
#endif
