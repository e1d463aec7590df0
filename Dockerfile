FROM rust:1.95-bookworm AS build
# Pingora builds zlib-ng with cmake.
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package gateway \
    && strip target/release/evenkeel \
    && scripts/notices | gzip -9n >third-party-notices.gz

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/evenkeel /usr/local/bin/evenkeel
COPY --from=build /src/LICENSE /src/third-party-notices.gz /usr/share/doc/evenkeel/
# The only places that the gateway writes to, so that the root can be read-only: one for certificates and overrides,
# and one for buffered bodies. A new volume takes the owner and mode of its directory in the image.
RUN install -d -o 65532 -g 65532 -m 700 /var/lib/evenkeel
VOLUME ["/var/lib/evenkeel", "/var/tmp"]
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["evenkeel"]
# Mount a directory that holds the file.
CMD ["run", "-c", "/etc/evenkeel/evenkeel.yaml"]
