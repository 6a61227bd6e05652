# The official postgres image with quarry installed. See docs/building.md.

ARG PG_MAJOR=18
# With yes, the image has the GPU kernels too, compiled with the toolkit of CUDA_VERSION.
ARG CUDA=no
ARG CUDA_VERSION=13.0.2

FROM docker.io/nvidia/cuda:${CUDA_VERSION}-devel-ubuntu22.04 AS toolkit

# Debian 12 is the system that the tests run on.
FROM docker.io/library/postgres:${PG_MAJOR}-bookworm AS cuda-no

FROM cuda-no AS cuda-yes
COPY --from=toolkit /usr/local/cuda/ /usr/local/cuda/

FROM cuda-${CUDA} AS build
# The tools come first, so that a change to the source does not install them again.
WORKDIR /usr/src/quarry
COPY Makefile ./
COPY scripts/common.sh scripts/setup scripts/
RUN scripts/setup deb
COPY . .
ARG CUDA
# Further variables for make, such as CUDA_ARCHS=90a.
ARG MAKE_ARGS
RUN make deb CUDA=${CUDA} COPT=-g0 ${MAKE_ARGS} && rm build/*-dbgsym_*

# The packages are copied, since Buildah's cache does not notice when the files of a mount change.
FROM cuda-no
COPY --from=build /usr/src/quarry/build/*.deb /tmp/
RUN apt-get update && apt-get install --yes --no-install-recommends /tmp/*.deb && rm -rf /tmp/*.deb /var/lib/apt/lists/*
