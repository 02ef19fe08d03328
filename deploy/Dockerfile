# One image for every node: Ray needs the same Python on all of them, down to the patch.
FROM python:3.11.13-slim-bookworm

# g++ is for torch.compile, and curl for the health checks.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl g++ \
    && rm -rf /var/lib/apt/lists/*

# torch is most of the image, so it has a layer that a change of nasion leaves alone.
# TORCH_CUDA names another build than PyPI's, which is for CUDA 13: cu126 for a V100, or cpu.
ARG TORCH_CUDA=""
RUN pip install --no-cache-dir torch==2.13.0 \
    ${TORCH_CUDA:+--index-url "https://download.pytorch.org/whl/$TORCH_CUDA"}
WORKDIR /source
COPY pyproject.toml README.md ./
COPY pipeline pipeline
COPY service service
RUN pip install --no-cache-dir .

# Ray asks cloud metadata servers where it runs, unless its home folder holds this file.
RUN useradd --create-home --uid 1000 nasion \
    && echo '{}' > /home/nasion/ray_bootstrap_config.yaml \
    && install -d -o nasion -g nasion /data /cache /weights /kernels /dashboards
USER 1000
WORKDIR /home/nasion
CMD ["nasion", "--help"]
