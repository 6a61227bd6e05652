# make, make install    build and install; both honour PG_CONFIG and DESTDIR. CUDA=no skips the GPU.
# The TASKS below install what they need, and use a throwaway cluster: see docs/building.md.

PG_CONFIG ?= pg_config
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" quarry.control)

# The install script is the files of sql/: first those that others build on, then the rest by name.
BASE_SQL := sql/base.sql sql/vector.sql sql/index.sql
INSTALL_SQL := $(BASE_SQL) $(filter-out $(BASE_SQL) sql/benchmarks.sql,$(sort $(wildcard sql/*.sql)))

# META.json has the same range. The loader writes pages and WAL records as these servers do, so
# another major version has to be compared with them first.
PG_MAJORS := 15 16 17 18
PG_MAJOR := $(shell $(PG_CONFIG) --version 2>/dev/null | sed 's/[^0-9]*\([0-9]*\).*/\1/')
ifneq ($(filter-out $(PG_MAJORS),$(PG_MAJOR)),)
$(error quarry supports PostgreSQL $(firstword $(PG_MAJORS)) to $(lastword $(PG_MAJORS)), but \
	$(PG_CONFIG) belongs to $(PG_MAJOR): set PG_CONFIG to the pg_config of a supported server)
endif

TASKS := test test-aarch64 stress demo psql bench lint

# For releases.
PACKAGING := dist deb test-packages snapshot

ifneq ($(filter $(TASKS) $(PACKAGING),$(MAKECMDGOALS)),)

# PGXS may not be installed yet, so these start again once it is.
.PHONY: $(TASKS) $(PACKAGING)
.NOTPARALLEL:
$(TASKS) $(PACKAGING):
	@scripts/setup $@
	@+PG_CONFIG='$(PG_CONFIG)' MAKE='$(MAKE)' scripts/$@ $(ARGS)

else

BUILD ?= build
PG_BUILD := $(or $(PG_BUILD),$(BUILD)/pg$(PG_MAJOR)$(if \
	$(findstring --enable-cassert,$(shell $(PG_CONFIG) --configure)),-asserting))

sources = $(sort $(shell find $(1) -name '*.$(2)'))
objects = $(patsubst %,$(1)/%.o,$(basename $(2)))

# Most of a file's time goes to its headers, so a folder is compiled as one unit, and its tests as
# another. Highway includes the files that are named *_cpu.cpp again, so those stay by themselves.
ALONE := %_cpu.cpp kernels/core/build.cpp
units = $(call objects,$(1),$(filter $(ALONE),$(2))) \
	$(sort $(patsubst %,$(1)/%$(or $(3),unity).o,$(dir $(filter-out $(ALONE),$(2)))))

TEST_SOURCES := $(filter %_test.cpp,$(call sources,kernels engine,cpp))
BENCH_SOURCES := $(filter %_bench.cpp,$(call sources,kernels,cpp))
SHARED_SOURCES := $(filter-out %_test.cpp %_bench.cpp %_main.cpp,$(call sources,kernels engine/protocol,cpp))
ENGINE_SOURCES := $(filter-out %_test.cpp engine/server/main.cpp $(SHARED_SOURCES),$(call sources,engine,cpp))
EXTENSION_SOURCES := $(call sources,extension,cpp)
SHARED_LIBRARY := $(BUILD)/libquarry.a
ENGINE_OBJECTS := $(call units,$(BUILD),$(ENGINE_SOURCES))

MODULE_big = quarry
OBJS := $(call units,$(PG_BUILD),$(EXTENSION_SOURCES))
SHLIB_LINK = $(SHARED_LIBRARY) -lhwy -lstdc++ -lm $(SANITIZE)
EXTENSION = quarry quarry_vector
UPGRADE := quarry--0.1.0--0.2.0.sql
DATA = $(filter-out %/$(UPGRADE),$(wildcard sql/upgrades/*.sql))
DATA_built = $(BUILD)/quarry--$(EXTVERSION).sql $(BUILD)/quarry_vector--$(EXTVERSION).sql $(BUILD)/$(UPGRADE)

override with_llvm = no
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's server headers are missing: run scripts/setup, or set PG_CONFIG)
endif
include $(PGXS)

# An installation may name compilers, and flags for them, that only its packagers had.
ifeq ($(shell command -v $(firstword $(CC))),)
override CC = gcc
override CFLAGS =
endif
ifeq ($(shell command -v $(firstword $(CXX))),)
override CXX = g++
endif
ifdef CROSS_COMPILE
override CC = $(CROSS_COMPILE)gcc $(SYSROOT:%=--sysroot=%)
override CXX = $(CROSS_COMPILE)g++ $(SYSROOT:%=--sysroot=%)
endif

# ccache is used if it is installed. With these settings it takes precompiled headers, and serves
# every checkout from one cache.
CCACHE ?= $(shell command -v ccache)
export CCACHE_DEPEND = 1
export CCACHE_NOHASHDIR = 1
export CCACHE_SLOPPINESS = pch_defines,time_macros,include_file_mtime,include_file_ctime

include kernels/cuda.mk

# Every target compiles each vector kernel again. A processor older than SSE4 runs plain C++.
# ARM runs plain NEON, which all of its processors have: the kernels keep vectors in arrays, where
# SVE's cannot be. Told that the system lacks auxv.h, Highway compiles for no other target.
ifeq ($(filter aarch64-%,$(shell $(CXX) -dumpmachine)),)
HIGHWAY_TARGETS = -DHWY_WANT_AVX3_DL -DHWY_DISABLED_TARGETS=HWY_SSSE3
else
HIGHWAY_TARGETS = -DTOOLCHAIN_MISS_SYS_AUXV_H -Wno-psabi
endif

# Results must not depend on the processor, so nothing is fused that the code does not fuse itself.
QUARRY_CXXFLAGS = -std=c++20 -O3 -g -fPIC -fvisibility=hidden -ffp-contract=off -fno-math-errno \
	-fstack-protector-strong -Wall -Wextra $(WERROR) $(SANITIZE) $(COPT) -I. $(HIGHWAY_TARGETS)
SERVER_OPTIMIZATION ?= -O2
SERVER_CXXFLAGS = $(SERVER_OPTIMIZATION) -fno-strict-aliasing -fwrapv -D_GNU_SOURCE -isystem $(includedir_server) \
	$(patsubst -I%,-idirafter %,$(filter -I/%,$(CPPFLAGS))) -idirafter $(BUILD)/include

# Writes a line for each word, in an optional format. The file can be a prerequisite, since it is
# touched only when its text changes.
lines = printf '$(or $(2),%s)\n' $(1)
stamp = @mkdir -p $(@D) && $(lines) | cmp -s - $@ || $(lines) >$@

all: $(BUILD)/quarry-engine $(CUDA_MODULE)

# A compiler that cannot use a precompiled header reads the copy beside it.
$(BUILD)/prelude.h.gch: kernels/prelude.h
$(PG_BUILD)/prelude.h.gch: extension/prelude.h kernels/prelude.h extension/pg/server.h | $(BUILD)/include/xlocale.h
$(PG_BUILD)/prelude.h.gch: PRELUDE_FLAGS = $(SERVER_CXXFLAGS)
$(BUILD)/prelude.h.gch $(PG_BUILD)/prelude.h.gch:
	@mkdir -p $(@D) && cp $< $(@D)
	$(CCACHE) $(CXX) $(QUARRY_CXXFLAGS) $(PRELUDE_FLAGS) -x c++-header -c $(@D)/prelude.h -o $@

# GCC takes the files of a unit for headers, where a type of an unnamed namespace would be a mistake.
compile = $(CCACHE) $(CXX) $(QUARRY_CXXFLAGS) -Wno-subobject-linkage $(2) \
	-include $(1)/prelude.h -MMD -MP -c $< -o $@
unite = $(call stamp,$(filter $(wildcard $*/*.cpp),$(filter-out $(ALONE),$(1))),\043include "%s")

$(BUILD)/%.o: %.cpp $(BUILD)/prelude.h.gch
	@mkdir -p $(@D)
	$(call compile,$(BUILD))
$(BUILD)/%.o: $(BUILD)/%.cpp $(BUILD)/prelude.h.gch
	$(call compile,$(BUILD))
$(PG_BUILD)/%.o: $(PG_BUILD)/%.cpp $(PG_BUILD)/prelude.h.gch
	$(call compile,$(PG_BUILD),$(SERVER_CXXFLAGS))

$(BUILD)/%/unity.cpp: FORCE
	$(call unite,$(SHARED_SOURCES) $(ENGINE_SOURCES))
$(BUILD)/%/unity_test.cpp: FORCE
	$(call unite,$(TEST_SOURCES))
$(PG_BUILD)/%/unity.cpp: FORCE
	$(call unite,$(EXTENSION_SOURCES))

# Servers that were built against an old C library include this header, which newer ones lack.
$(BUILD)/include/xlocale.h:
	$(call stamp,locale.h,\043include <%s>)

# The library, the engine and the CUDA module work together only if they were built from the same
# sources. Any file may write or read a message, so the checksum covers them all.
PRODUCT_SOURCES := $(filter-out %_test.cpp %_bench.cpp,\
	$(foreach kind,h cpp cuh cu,$(call sources,kernels engine extension,$(kind))))
$(BUILD)/kernels/core/build.o: $(PRODUCT_SOURCES) quarry.control
$(BUILD)/kernels/core/build.o: private QUARRY_CXXFLAGS += \
	-DQUARRY_BUILD='"$(EXTVERSION)-$(shell cat $(PRODUCT_SOURCES) | cksum | cut -d" " -f1)"'

# Tests compile in half the time, and what they test is in other files.
$(BUILD)/%_test.o: private QUARRY_CXXFLAGS += -O1

# Lets both sides of a choice be computed, and so vectorized. No value changes.
$(BUILD)/kernels/generate/%_cpu.o: private QUARRY_CXXFLAGS += -fno-trapping-math

$(SHARED_LIBRARY): $(call units,$(BUILD),$(SHARED_SOURCES))
	rm -f $@ && ar qcs $@ $^

$(BUILD)/quarry-engine: $(BUILD)/engine/server/main.o $(ENGINE_OBJECTS) $(SHARED_LIBRARY)
	$(CXX) $(SANITIZE) $^ -lhwy -ltbb -ldl -pthread -Wl,-z,relro,-z,now -o $@

$(BUILD)/unit-tests: $(call units,$(BUILD),$(TEST_SOURCES),unity_test) $(ENGINE_OBJECTS) $(SHARED_LIBRARY)
	$(CXX) $(SANITIZE) $^ -lgtest_main -lgtest -lhwy -ltbb -ldl -pthread -o $@

# What SQL cannot time has a program of its own: NAME_bench.cpp becomes NAME_bench.
define bench_program
benches: $(BUILD)/$(notdir $(1))
$(BUILD)/$(notdir $(1)): $(BUILD)/$(1).o $(ENGINE_OBJECTS) $(SHARED_LIBRARY)
	$(CXX) $(SANITIZE) $$^ -lhwy -ltbb -ldl -pthread -o $$@
endef
$(foreach source,$(BENCH_SOURCES),$(eval $(call bench_program,$(source:.cpp=))))

-include kernels/tools.mk

# PGXS links quarry.so in this folder, whichever server it is for.
$(shlib): $(SHARED_LIBRARY) .linked-for
.linked-for: FORCE
	$(call stamp,$(PG_BUILD) $(pkglibdir))

# Each benchmark is a query for one row of a view, which the install and the upgrade both create.
$(BUILD)/benchmarks.sql: sql/benchmarks.sql $(sort $(wildcard sql/benchmarks/*.sql))
	@mkdir -p $(@D)
	{ sed '/^@BENCHMARKS@$$/,$$d' $<; awk 'FNR == 1 && NR > 1 { print "UNION ALL" } 1' $(filter-out $<,$^); \
	  sed '1,/^@BENCHMARKS@$$/d' $<; } >$@

$(BUILD)/quarry--$(EXTVERSION).sql: $(INSTALL_SQL) $(BUILD)/benchmarks.sql
$(BUILD)/$(UPGRADE): sql/upgrades/$(UPGRADE) $(BUILD)/benchmarks.sql
$(BUILD)/quarry_vector--$(EXTVERSION).sql: sql/quarry_vector/classes.sql
$(DATA_built):
	@mkdir -p $(@D)
	cat $^ >$@

# A folder of its own keeps the CUDA module from being taken for a server module.
ENGINE_DIR = $(DESTDIR)$(pkglibdir)/quarry-engine

install: install-engine
install-engine: all
	$(MKDIR_P) '$(ENGINE_DIR)'
	rm -f '$(ENGINE_DIR)/quarry-engine' '$(ENGINE_DIR)/quarry-cuda.so'
	$(INSTALL_PROGRAM) $(BUILD)/quarry-engine $(CUDA_MODULE) '$(ENGINE_DIR)'

uninstall: uninstall-engine
uninstall-engine:
	rm -rf '$(ENGINE_DIR)'

clean: clean-build
clean-build:
	rm -rf $(BUILD) .linked-for

print-%:
	@echo '$($*)'

.PHONY: FORCE benches install-engine uninstall-engine clean-build
-include $(wildcard $(BUILD)/*.d) $(shell find $(BUILD)/kernels $(BUILD)/engine $(PG_BUILD) -name '*.d' 2>/dev/null)

endif
