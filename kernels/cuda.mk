# The CUDA module. It links the runtime statically, so a host needs only the driver.

NVCC ?= $(or $(shell command -v nvcc),$(wildcard /usr/local/cuda/bin/nvcc))
NVCC_MAJOR := $(if $(NVCC),$(shell $(NVCC) --version | sed -n 's/.*release \([0-9]*\).*/\1/p'))
NVCC_FITS := $(shell test "$(NVCC_MAJOR)" -ge 12 2>/dev/null && echo yes)
CUDA ?= $(or $(NVCC_FITS),no)

# A test reads the toolkit's list of errors.
$(BUILD)/kernels/core/unity_test.o: private QUARRY_CXXFLAGS += -DQUARRY_CUDA_HOME='"$(dir $(realpath $(NVCC))).."'

ifeq ($(CUDA),yes)
ifneq ($(NVCC_FITS),yes)
$(error CUDA=yes needs nvcc 12 or later: put it on PATH, or set NVCC)
endif

# Machine code for each family that the compiler knows, and PTX for those to come.
CUDA_ARCHS ?= 75 80 90a $(patsubst sm_%,%,$(filter sm_100 sm_120,$(shell $(NVCC) --list-gpu-code)))
CUDA_PTX ?= 80
NVCC_FLAGS = -std=c++20 -O3 -lineinfo -I. --threads 2 \
	-Xcompiler -fPIC,-fvisibility=hidden,-Wall,-Wextra$(if $(WERROR),$(COMMA)-Werror -Werror all-warnings) \
	$(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	$(foreach arch,$(CUDA_PTX),-gencode arch=compute_$(arch),code=compute_$(arch))
COMMA := ,
CUDA_MODULE := $(BUILD)/quarry-cuda.so

# A build for other GPUs compiles the kernels again.
$(BUILD)/cuda-targets: FORCE
	$(call stamp,$(CUDA_ARCHS) ptx $(CUDA_PTX))

# Each file is a unit of its own. With those of a folder joined, the tests hang on a Hopper GPU.
$(BUILD)/%.o: %.cu $(BUILD)/cuda-targets
	@mkdir -p $(@D)
	$(CCACHE) $(NVCC) $(NVCC_FLAGS) -MMD -MP -c $< -o $@

# Generated values and an index's labels must have the same bits as on a CPU.
$(BUILD)/kernels/generate/%.o $(BUILD)/kernels/approximate/%.o: NVCC_FLAGS += --fmad=false -Xcompiler -ffp-contract=off
$(BUILD)/kernels/approximate/%.o: NVCC_FLAGS += --expt-relaxed-constexpr

$(CUDA_MODULE): $(call objects,$(BUILD),$(call sources,kernels,cu)) $(BUILD)/kernels/core/build.o
	$(NVCC) -shared -cudart static -Xlinker -z,relro,-z,now $^ -o $@
endif
