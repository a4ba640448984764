# The operator's own executable, if it runs in the base image.
ARG BASE_IMAGE
FROM ${BASE_IMAGE} AS bh
COPY bh /bh
RUN ["/bh", "--version"]
