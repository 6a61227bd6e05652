# The official postgres image with quarry installed. See docs/building.md.

ARG PG_MAJOR=18
# With yes, the image has the GPU kernels too, compiled with the toolkit of CUDA_VERSION.
ARG CUDA=no
ARG CUDA_VERSION=13.0.2

# Debian 12 is the system that the tests run on.
FROM docker.io/library/postgres:${PG_MAJOR}-bookworm AS server
FROM docker.io/nvidia/cuda:${CUDA_VERSION}-devel-ubuntu22.04 AS toolkit

# The tools come first, so that a change to the source does not install them again.
FROM server AS cuda-no
WORKDIR /usr/src/quarry
COPY Makefile ./
COPY scripts/common.sh scripts/setup scripts/
RUN scripts/setup deb

FROM cuda-no AS cuda-yes
COPY --from=toolkit /usr/local/cuda/ /usr/local/cuda/

FROM cuda-${CUDA} AS build
COPY . .
ARG CUDA
# Further variables for make, such as CUDA_ARCHS=90a.
ARG MAKE_ARGS
RUN make deb CUDA=${CUDA} COPT=-g0 ${MAKE_ARGS} && mkdir /packages && mv build/*.deb /packages && rm /packages/*-dbgsym_*

FROM server
RUN --mount=type=bind,from=build,source=/packages,target=/packages \
    apt-get update && apt-get install --yes --no-install-recommends /packages/*.deb && rm -rf /var/lib/apt/lists/*
