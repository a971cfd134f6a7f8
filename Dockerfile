# docker build -t accel .
# BASE may be any image that is built on Debian 12, such as one that already has your framework.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
USER root
WORKDIR /src
COPY scripts/install-packages scripts/
RUN scripts/install-packages build plugin
COPY . .
RUN make -s -j"$(nproc)" all kubernetes && make -s install install-kubernetes DESTDIR=/staged

FROM ${BASE}
USER root
# curl and jq are for the Helm chart's scripts.
RUN apt-get -qq update \
    && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends \
        ca-certificates curl jq libcurl4 libexpat1 libfuse3-3 libisal2 libjansson4 libjemalloc2 \
        libmicrohttpd12 libnghttp2-14 libprotobuf-c1 libssl3 libuv1 libxxhash0 libyaml-0-2 libzmq5 \
        media-types \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY --from=build /staged/usr/local/ /usr/local/
COPY packaging/container/ /usr/local/libexec/accel/
RUN ldconfig

# A number, so that Kubernetes can tell that it is not root. Any other user works too.
USER 9477:9477
ENTRYPOINT ["accel", "run"]
CMD ["--help"]
