# Programs that test or measure the kernels, and are not installed.

# The reduction object is in headers, so its tests need little else built for the sanitizer. The
# last source is the one whose dependencies are recorded.
$(BUILD)/race-tests: kernels/core/cache_size.cpp kernels/core/reduction_test.cpp
	@mkdir -p $(@D)
	$(CXX) $(filter-out $(SANITIZE),$(QUARRY_CXXFLAGS)) -O1 -fsanitize=thread -MMD -MP \
		$(filter %.cpp,$^) -lgtest_main -lgtest -pthread -o $@

# libFuzzer on the readers of trees and tensors. It runs until it is stopped, or for
# -max_total_time=SECONDS.
FUZZ_CXX ?= clang++
$(BUILD)/tensor-fuzzer: $(addprefix kernels/tensor/,fuzz_main.cpp forms.cpp match_cpu.cpp sum.cpp \
		tree.cpp tree_text.cpp) $(wildcard kernels/tensor/*.h)
	@mkdir -p $(@D)
	$(FUZZ_CXX) -std=c++20 -O1 -g -I. -ffp-contract=off -DHWY_COMPILE_ONLY_STATIC -D_GLIBCXX_ASSERTIONS \
		-fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all $(filter %.cpp,$^) -lhwy -o $@
