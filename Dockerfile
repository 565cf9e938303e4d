# A static binary and the public certificate authorities, and nothing else.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache build-base ca-certificates
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --locked --release --package cluster-manager \
    && cp target/release/cluster-manager /cluster-manager

FROM scratch
LABEL org.opencontainers.image.title="Fleetwatch cluster-manager" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/LICENSE /cluster-manager /
USER 65532:65532
EXPOSE 8443 8080
ENTRYPOINT ["/cluster-manager"]
