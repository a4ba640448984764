# Follows one of bh-stage/*.Dockerfile. Nothing runs here, so any machine can build it for any architecture.
FROM ${BASE_IMAGE}
COPY claude /usr/local/bin/claude
COPY claude-code/ /etc/claude-code/
COPY --from=bh /bh /usr/local/bin/bh
ENV HOME=/home/brain
WORKDIR /workspace
USER 1000:1000
CMD ["bh", "pod", "serve"]
