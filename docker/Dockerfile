# From the repository's root: docker build --file docker/Dockerfile --target cpu --tag tinyops:cpu .
FROM python:3.14-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 \
    HOME=/home/tinyops \
    USER=tinyops \
    DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    VLLM_NO_USAGE_STATS=1
# Triton compiles kernels at run time, and KubeRay's probes call wget.
# HOME, USER and the folders' modes let the image run as any user, such as the owner of the checkpoints.
# Without ray_bootstrap_config.yaml, a Ray head queries cloud metadata addresses.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 tinyops \
    && echo '{}' > /home/tinyops/ray_bootstrap_config.yaml \
    && install --directory --owner tinyops --mode 1777 /data /home/tinyops
WORKDIR /opt/tinyops
COPY pyproject.toml constraints.txt README.md ./
COPY tinyops tinyops
COPY jobs jobs

FROM base AS cpu
RUN pip install --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --constraint constraints.txt '.[s3]' psycopg2-binary
USER tinyops
WORKDIR /home/tinyops

FROM base AS gpu
RUN pip install --constraint constraints.txt '.[s3,vllm]'
USER tinyops
WORKDIR /home/tinyops
