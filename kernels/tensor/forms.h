// The text and binary forms of a tensor. Both hold the version and the terms, bit for bit. Neither
// holds the norm or the filter, which follow from the terms, so no input can make those disagree.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/tensor/sum.h"

namespace quarry::tensor {

// Throws unless this library reads that version.
void check_version(std::uint32_t version);

// 1:{00000000000000ff:0.5,...}. Returns the end of what it wrote.
std::size_t most_text_bytes(const View& tensor);
char* write_text(const View& tensor, char* out, Progress& progress);

// The version and the size as uint32, then each hash and its coefficient, all big-endian.
std::size_t binary_bytes(std::uint32_t terms);
void write_binary(const View& tensor, char* out);

// These return terms that are fit for store().
std::vector<Term> read_text(std::string_view text, Progress& progress);
std::vector<Term> read_binary(std::string_view bytes, Progress& progress);

}  // namespace quarry::tensor
