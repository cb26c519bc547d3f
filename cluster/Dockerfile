# The image of every node. From the repository's root:
#   docker build -f cluster/Dockerfile -t REGISTRY/rlsys:TAG .
FROM python:3.11-slim-bookworm

# KubeRay's health probes call wget. Ray's cluster launcher copies files in with rsync, and its head
# reaches the workers by ssh. OSMesa lets `rlsys replay` draw Gymnasium's MuJoCo tasks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libosmesa6 openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore RAY_USAGE_STATS_ENABLED=0
# Seconds between SIGTERM and SIGKILL when a job is stopped, for a last checkpoint.
ENV RAY_JOB_STOP_WAIT_TIME_S=60

# The CPU build of torch, as the default one brings gigabytes of CUDA that no worker uses.
# For a planner on a GPU, build with --build-arg TORCH_INDEX=https://pypi.org/simple.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /opt/rlsys/constraints.txt
RUN pip install --no-deps --index-url "$TORCH_INDEX" -c /opt/rlsys/constraints.txt torch

# The launcher's autoscaler starts machines through boto3.
COPY . /opt/rlsys
RUN pip install -c /opt/rlsys/constraints.txt /opt/rlsys boto3

RUN useradd --create-home --uid 1000 ray
USER 1000
# Ray's cluster launcher looks for the home folder here, and would take /root.
ENV HOME=/home/ray
WORKDIR /home/ray

# These download the default encoder and language models, so that no node has to.
RUN rlsys plan "it is dark in here"
