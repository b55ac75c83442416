# For x86-64 and ARM64, with no GPU. compose.yaml runs it; docs/reference/install.md says how.
FROM python:3.11-slim-bookworm

# nvcc needs g++. git and make are for working on a checkout in the dev container.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git make \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/warplab/bin:$PATH
RUN --mount=type=bind,target=/source,rw --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/warplab \
    && /opt/warplab/bin/python -m pip install --no-deps /source \
    && /opt/warplab/bin/python -m warplab_setup --torch cpu --constraint /source/constraints.txt

# On a Linux host, the labs' folder can be written only if this is its owner's number.
ARG UID=1000
RUN useradd --create-home --no-log-init --shell /bin/bash --uid "$UID" learner \
    && install --directory --owner learner /labs /home/learner/.cache
USER learner
WORKDIR /labs

# It listens on every address of the container, and compose.yaml publishes only on 127.0.0.1.
EXPOSE 8888
CMD ["sh", "-c", "warplab init . && exec warplab lab . --no-browser --ip=0.0.0.0"]
