# The same image as `make image`, for amd64 and arm64. From the repository's root:
#   docker buildx build -f deploy/Dockerfile --platform linux/amd64,linux/arm64 -t idlefirst .
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
# Cross-compiles, since emulating the other architecture is many times slower.
RUN set -eu; \
    case "$TARGETARCH" in \
      amd64) cpu=x86_64 gcc=gcc-x86-64-linux-gnu ;; \
      arm64) cpu=aarch64 gcc=gcc-aarch64-linux-gnu ;; \
      *) echo "no build for $TARGETARCH" >&2; exit 1 ;; \
    esac; \
    packages=libcap2-bin; \
    [ "$cpu" = "$(uname -m)" ] || packages="$packages $gcc libc6-dev-$TARGETARCH-cross"; \
    apt-get update; \
    echo "$packages" | xargs apt-get install -y --no-install-recommends; \
    rustup target add "$cpu-unknown-linux-gnu"; \
    CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
      make programs TRIPLE="$cpu-unknown-linux-gnu"; \
    setcap cap_kill+p target/image/root/idlefirst-agent

FROM scratch
COPY --from=build /src/target/image/root/ /
USER 65532:65532
ENTRYPOINT ["/idlefirst-agent"]
