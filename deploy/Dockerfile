# From the repository's root: docker build -f deploy/Dockerfile -t duplexd:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked
# DUPLEXD_MODEL and DUPLEXD_ASR_MODEL choose what is put in the image, and what it then runs.
ARG DUPLEXD_MODEL=builtin
ARG DUPLEXD_ASR_MODEL=openai/whisper-base
RUN HF_HOME=/models target/release/duplexd pull && chmod -R a+rX /models

FROM debian:bookworm-slim
ARG DUPLEXD_MODEL=builtin
ARG DUPLEXD_ASR_MODEL=openai/whisper-base
COPY --from=build /source/target/release/duplexd /usr/local/bin/duplexd
COPY --from=build /models /models
# The hub's client wants these even for a model that it already has.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
ENV HF_HOME=/models DUPLEXD_MODEL=$DUPLEXD_MODEL DUPLEXD_ASR_MODEL=$DUPLEXD_ASR_MODEL
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/duplexd"]
CMD ["serve", "--probes", "0.0.0.0:9090"]
