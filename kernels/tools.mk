# Programs that test or measure the kernels, and are not installed.

# The reduction object is all in headers, so its tests need nothing else built for the sanitizer.
$(BUILD)/race-tests: kernels/core/reduction_test.cpp
	@mkdir -p $(@D)
	$(CXX) $(filter-out $(SANITIZE),$(QUARRY_CXXFLAGS)) -O1 -fsanitize=thread -MMD -MP $< \
		-lgtest_main -lgtest -pthread -o $@
