# The in-pod side alone, from the source that bh carries.
ARG BASE_IMAGE
ARG BUILDER_IMAGE
FROM ${BUILDER_IMAGE} AS builder
COPY source/ /source/
WORKDIR /source
RUN cargo build --release --locked --no-default-features && cp target/release/bh /bh && rm -r target
FROM ${BASE_IMAGE} AS bh
COPY --from=builder /bh /bh
RUN ["/bh", "--version"]
