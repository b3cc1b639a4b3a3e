# From the repository's root: docker build -f deploy/Dockerfile -t sexton:0.1.0 .
# For a cloud's image, add its program, as in: --build-arg PROGRAM=sexton-aws

# Both stages use one Debian release, because the binary links to its glibc.
FROM rust:1.95-trixie AS build
ARG PROGRAM=sexton
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --package "$PROGRAM" && mv "target/release/$PROGRAM" /program

FROM debian:trixie-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /program /usr/local/bin/sexton
COPY LICENSE /usr/share/doc/sexton/
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 10270
ENTRYPOINT ["/usr/local/bin/sexton"]
CMD ["run"]
