# A static binary and the public certificate authorities, and nothing else.
#
# With --build-arg BINARY=prebuilt nothing is compiled and no image is pulled. The context is then a
# folder with ARCH/cluster-manager for each platform, LICENSE, and perhaps ca-certificates.crt.
ARG BINARY=compiled

FROM rust:1.95-alpine AS build
RUN apk add --no-cache build-base ca-certificates
WORKDIR /source
COPY . .
ARG TARGETARCH
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/source/target,id=fleetwatch-$TARGETARCH \
    CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --locked --release --package cluster-manager \
    && cp target/release/cluster-manager /cluster-manager

FROM scratch AS compiled
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/LICENSE /cluster-manager /

FROM scratch AS prebuilt
ARG TARGETARCH
COPY ca-certificates.cr[t] /etc/ssl/certs/
COPY LICENSE $TARGETARCH/cluster-manager /

FROM $BINARY
LABEL org.opencontainers.image.title="Fleetwatch cluster-manager" \
      org.opencontainers.image.licenses="Apache-2.0"
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/cluster-manager"]
