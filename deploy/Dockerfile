# From the repository's root: docker build -f deploy/Dockerfile -t sexton:0.1.0 .

# Both stages use one Debian release, because the binary links to its glibc.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --bin sexton

FROM debian:trixie-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/sexton /usr/local/bin/
COPY LICENSE /usr/share/doc/sexton/
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10270
ENTRYPOINT ["/usr/local/bin/sexton"]
CMD ["run"]
