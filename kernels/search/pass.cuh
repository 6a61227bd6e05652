// What the GPU's coarse scan kernels share: their arguments, and what becomes of a row that passes.
#pragma once

#include <cuda_runtime.h>

#include "kernels/search/coarse_scan.h"

namespace quarry::search {

struct GpuPass {
    const Run* runs;
    std::uint32_t run_count;
    Blocks blocks;
    bool collect;

    const std::byte* query_codes;
    const QueryTerms* terms;
    std::uint32_t queries;
    std::uint32_t dimensions;
    float curvature;
    MaskView masks;
    std::uint32_t shared_mask;  // the offset of the one that all queries have, if they do

    float* limits;
    std::uint32_t* slots;
    std::uint32_t slot_bits;
    Candidate* candidates;
    std::uint32_t* held;
    std::uint32_t capacity;
};

// `keeping` is the calling thread's own. It starts as pass.collect, and is cleared when the buffer
// is found full, so that a scan that must be repeated anyway does not queue at the counter.
__device__ __forceinline__ void offer(const GpuPass& pass, const Candidate& candidate, float norm,
                                      float row_error, bool& keeping) {
    const QueryTerms terms = pass.terms[candidate.query];
    if (!pass.masks.has(terms.mask, candidate.tile, candidate.row)) return;
    const float upper =
        upper_key(candidate.lower, pass.curvature, norm, terms, row_error + terms.error);
    if (upper < terms.floor) return;
    if (candidate.lower > terms.floor) {
        std::uint32_t* slot = pass.slots + (std::size_t{candidate.query} << pass.slot_bits) +
                              slot_of(candidate.tile, candidate.row, pass.slot_bits);
        // An atomic whose result is unused does not stall the warp; a look beforehand does, but
        // pays when most rows come here.
        if (keeping || ordered(upper) < __ldcg(slot)) atomicMin(slot, ordered(upper));
    }
    if (!keeping) return;
    const std::uint32_t at = atomicAdd(pass.held, 1U);
    keeping = at < pass.capacity;
    if (keeping) pass.candidates[at] = candidate;
}

// A row of the int8 copy that has passed with its whole error, at this cosine.
struct Int8Row {
    std::uint32_t tile;
    std::uint32_t row;
    float norm;
    std::uint32_t scales;
    float cosine;
};

__device__ __forceinline__ void offer(const GpuPass& pass, std::uint32_t query, const Int8Row& own,
                                      bool& keeping) {
    const QueryTerms& terms = pass.terms[query];
    const int8::Bound bound = int8::narrow(own.cosine, own.scales, terms);
    const float lower = lower_key(pass.curvature, own.norm, terms.weight, bound.cosine);
    if (lower > pass.limits[query]) return;
    offer(pass, {query, own.tile, own.row, lower}, own.norm, bound.error, keeping);
}

// A block of the fp16 copy.
struct RowBlock {
    const std::byte* codes;
    std::uint32_t tile;
    std::uint32_t first_row;

    __device__ RowBlock(const GpuPass& pass, std::uint32_t block) {
        const Run run = run_of(pass.runs, pass.run_count, block);
        codes =
            run.codes + (block - run.first_block) * fp16::block_bytes(fp16::steps(pass.dimensions));
        tile = run.tile;
        first_row = (block - run.first_block) * kBlockRows;
    }
};

// In a tensor core's result a thread holds, for two queries eight apart, two adjacent rows of
// every eight: sums[4 j + 2 q + r] is query q against row 8 j + r.
class Fragment {
public:
    // The warp has 16 queries from `warp_query` on. One that is past the last takes no part.
    __device__ __forceinline__ Fragment(const GpuPass& pass, std::uint32_t warp_query)
        : query_(warp_query + threadIdx.x % 32 / 4) {
#pragma unroll
        for (int q = 0; q < 2; ++q) {
            const std::uint32_t query = min(query_ + 8U * q, pass.queries - 1);
            weight_[q] = query == query_ + 8U * q ? pass.terms[query].weight : nanf("");
            margin_[q] = weight_[q] * pass.terms[query].error;
            limit_[q] = pass.limits[query];
        }
    }

    // Turns cosines into lower keys, in place, and offers those within the limits. `norms` and
    // `first_row` are those of the warp's first row.
    template <int Count>
    __device__ __forceinline__ void scan(const GpuPass& pass, float (&sums)[Count],
                                         const float* norms, std::uint32_t tile,
                                         std::uint32_t first_row, bool& keeping) const {
        static_assert(Count <= 64);
        const std::uint32_t column = 2 * (threadIdx.x % 4);
        float least[2] = {nanf(""), nanf("")};  // fminf passes over NaN
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            const float2 pair = *reinterpret_cast<const float2*>(norms + i / 4 * 8 + column);
            const float norm = i % 2 == 0 ? pair.x : pair.y;
            const int q = i / 2 % 2;
            sums[i] = norm * fmaf(-weight_[q], sums[i], fmaf(pass.curvature, norm, -margin_[q]));
            least[q] = fminf(least[q], sums[i]);
        }
        if (!(least[0] <= limit_[0] || least[1] <= limit_[1])) return;

        // Until a row passes its filter, a query has no limit, and every row gets this far.
        const std::uint64_t allowed =
            pass.masks.words != nullptr ? marks<Count>(pass, tile, first_row) : ~std::uint64_t{0};
        if (allowed == 0) return;

        // One copy of the rare path, fed by selects: indexing `sums` would put it in local memory.
        std::uint64_t passed = 0;
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            if (sums[i] <= limit_[i / 2 % 2]) passed |= std::uint64_t{1} << i;
        }
        for (passed &= allowed; passed != 0; passed &= passed - 1) {
            const std::uint32_t at = __ffsll(static_cast<long long>(passed)) - 1;
            float lower = 0;
#pragma unroll
            for (int i = 0; i < Count; ++i) {
                lower = at == static_cast<std::uint32_t>(i) ? sums[i] : lower;
            }
            const std::uint32_t row = at / 4 * 8 + column + at % 2;
            offer(pass, {query_ + at / 2 % 2 * 8, tile, first_row + row, lower}, norms[row], 0,
                  keeping);
        }
    }

private:
    // The masks' bits, in the order of the sums.
    template <int Count>
    __device__ __forceinline__ std::uint64_t marks(const GpuPass& pass, std::uint32_t tile,
                                                   std::uint32_t first_row) const {
        std::uint64_t all = 0;
#pragma unroll
        for (int q = 0; q < 2; ++q) {
            const std::uint32_t mask = pass.terms[min(query_ + 8U * q, pass.queries - 1)].mask;
#pragma unroll
            for (int word = 0; word < Count / 32; ++word) {
                // This thread has two rows of every eight. Their bits move from 8 j to 4 j.
                std::uint64_t bits = pass.masks.word(mask, tile, first_row + 64 * word);
                bits = bits >> 2 * (threadIdx.x % 4) & 0x0303030303030303;
                bits = (bits | bits >> 4) & 0x0033003300330033;
                bits = (bits | bits >> 8) & 0x0000333300003333;
                bits = (bits | bits >> 16) & 0x33333333;
                all |= bits << (32 * word + 2 * q);
            }
        }
        return all;
    }

    std::uint32_t query_;
    float weight_[2];
    float margin_[2];
    float limit_[2];
};

// More queries than this go to the wide scan, which reads every stage.
inline constexpr std::uint32_t kMaxStagedQueries = 2;

// Each of these launches one pass.
void launch_scan(const GpuPass& pass, cudaStream_t stream);
// Returns false, and launches nothing, if the queries are too long for it.
bool launch_wide_scan(const GpuPass& pass, cudaStream_t stream);
void launch_product(const GpuPass& pass, cudaStream_t stream);
void launch_hopper_product(const GpuPass& pass, const cudaDeviceProp& device, cudaStream_t stream);

// Whether the current device runs the code that was compiled for sm_90a.
bool has_hopper_product();

}  // namespace quarry::search
