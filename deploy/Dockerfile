# From the repository's root: docker build -f deploy/Dockerfile -t surmise:0.1.0 .

FROM rust:1.95-slim-bookworm AS build
# librdkafka and OpenSSL are compiled from source and linked statically.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ gcc make perl \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --bin surmise \
    && cp target/release/surmise /usr/local/bin/

FROM debian:bookworm-slim
RUN groupadd --gid 10001 surmise \
    && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin surmise \
    && install -d -o 10001 -g 10001 /var/lib/surmise /etc/surmise
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/surmise /usr/local/bin/
COPY LICENSE /usr/share/doc/surmise/
COPY crates/payload/third_party /usr/share/doc/surmise/third_party
ENV SURMISE_LISTEN=0.0.0.0:7878 \
    SURMISE_DATA_DIR=/var/lib/surmise
# Kubernetes can tell that a user is not root only by its number.
USER 10001:10001
EXPOSE 7878
ENTRYPOINT ["surmise"]
CMD ["serve"]
