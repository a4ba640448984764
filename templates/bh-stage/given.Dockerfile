# BRAIN_BINARY, as it is.
ARG BASE_IMAGE
FROM scratch AS bh
COPY bh /bh
