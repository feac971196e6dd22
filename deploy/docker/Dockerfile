# From the top of the checkout: docker build -f deploy/docker/Dockerfile -t leveret .
FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin leveret && strip target/release/leveret

FROM debian:bookworm-slim
# `leveret migrate` and the other commands trust these for TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/leveret /usr/local/bin/
RUN groupadd --gid 10001 leveret \
    && useradd --uid 10001 --gid leveret --home-dir /var/lib/leveret leveret \
    && install -d -m 700 -o leveret -g leveret /var/lib/leveret
USER 10001:10001
ENV LEVERET_DATA_DIR=/var/lib/leveret \
    LEVERET_AMQP_LISTEN=0.0.0.0:5672 \
    LEVERET_HTTP_LISTEN=0.0.0.0:15672
VOLUME /var/lib/leveret
EXPOSE 5672 15672
HEALTHCHECK --interval=10s --timeout=5s --start-period=1m CMD ["bash", "-c", \
    "exec 3<>/dev/tcp/127.0.0.1/${LEVERET_HTTP_LISTEN##*:} && printf 'GET /health HTTP/1.0\\r\\n\\r\\n' >&3 && read -r _ status _ <&3 && [[ $status == 200 ]]"]
ENTRYPOINT ["leveret"]
