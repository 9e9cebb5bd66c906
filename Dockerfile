ARG RUST_IMAGE=rust:1.95.0-bookworm
ARG RUNTIME_IMAGE=debian:12.15-slim

FROM ${RUST_IMAGE} AS build
# For the XDP programs, libbpf, the binding to rdma-core, and TLS to Kafka.
RUN tools="clang cmake libelf-dev libssl-dev pkg-config" \
    && { dpkg --status $tools >/dev/null 2>&1 || { apt-get update && apt-get install -y --no-install-recommends $tools; }; }
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package hopscope \
    && mv target/release/hopscope /hopscope \
    && rm -rf target

FROM ${RUNTIME_IMAGE}
RUN libraries="ca-certificates libssl3 tzdata" \
    && { dpkg --status $libraries >/dev/null 2>&1 || { apt-get update && apt-get install -y --no-install-recommends $libraries; }; } \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /hopscope /usr/local/bin/hopscope
COPY LICENSE NOTICE /usr/share/doc/hopscope/
# A new volume takes its owner from the folder that it covers.
RUN install -d -o 10001 -g 10001 /var/lib/hopscope
ENV HOPSCOPE_DATA_DIR=/var/lib/hopscope
USER 10001:10001
ENTRYPOINT ["hopscope"]
CMD ["--help"]
