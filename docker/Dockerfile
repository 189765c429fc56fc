# From the top of the checkout: docker build -f docker/Dockerfile -t mcring .

ARG BASE=docker.io/library/debian:bookworm-slim
FROM $BASE AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
        gcc libc6-dev meson ninja-build pkgconf libevent-dev libyaml-dev libc-ares-dev \
        libhashkit-dev libxxhash-dev libssl-dev zlib1g-dev libjansson-dev \
        libunistring-dev libsystemd-dev libmemcached-dev libsasl2-modules ca-certificates
WORKDIR /source
COPY . .
RUN meson setup /build && meson compile -C /build mcring \
    && install -D -s /build/src/mcring /image/usr/bin/mcring

# The libraries that it loads, each with its licence and the record that image scanners read.
# SASL loads its PLAIN module only when `mcring ping` logs in.
RUN set -e; \
    mkdir -p /image/etc/mcring /image/var/lib/dpkg/status.d; \
    plain=$(ls /usr/lib/*/sasl2/libplain.so); \
    for library in $plain $(ldd /image/usr/bin/mcring $plain | grep -o '/[^ ]* ' | sort -u); do \
        package=$(dpkg-query -S "*$library" | cut -d: -f1); \
        install -D "$library" "/image$library"; \
        install -D -m 644 -t "/image/usr/share/doc/$package" "/usr/share/doc/$package/copyright"; \
        dpkg-query -s "$package" >"/image/var/lib/dpkg/status.d/$package"; \
    done; \
    cp --parents -RL /etc/os-release /usr/share/common-licenses /image

# The CAs that `tls: true` trusts, where OpenSSL looks for them.
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/usr/lib/ssl/cert.pem \
    && cp --parents /usr/share/doc/ca-certificates/copyright /image \
    && dpkg-query -s ca-certificates >/image/var/lib/dpkg/status.d/ca-certificates

# A new volume that is mounted on this folder takes its owner and mode.
RUN install -d -m 700 -o 65532 -g 65532 /image/var/lib/mcring

FROM scratch
COPY --from=build /image /
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
# A published port and a probe arrive at the container's own address, not at its loopback.
ENV PATH=/usr/bin \
    MCRING_LISTEN=0.0.0.0:11211 \
    MCRING_ADMIN=0.0.0.0:9150 \
    MCRING_CONFIG=/etc/mcring/mcring.yaml
EXPOSE 11211 9150
# The default, but unless it is stated, `docker kill -s HUP` cancels the restart policy.
STOPSIGNAL SIGTERM
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["mcring", "health"]
ENTRYPOINT ["mcring"]
