# One image for the cloud, the optimizer and the edge.
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src

# Dependencies first, so that a change to the code does not install them again.
# PyPI's torch brings several GB of CUDA; for that, set TORCH_INDEX to a CUDA index.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY requirements.lock ./
RUN pip install --no-deps --index-url "$TORCH_INDEX" --constraint requirements.lock torch
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > /tmp/needs.txt \
    && pip install --constraint requirements.lock --requirement /tmp/needs.txt

COPY . ./
RUN pip install --no-deps .

# A new volume takes its owner from the folder that it covers.
ENV FEDLARK_HOME=/var/lib/fedlark FEDLARK_CACHE=/var/lib/fedlark/edge/downloads HOME=/tmp PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --no-create-home fedlark \
    && for folder in cloud optimizer edge edge-access optimizer-access; do \
         install -d -o fedlark -g fedlark -m 700 "$FEDLARK_HOME/$folder"; \
       done
USER 10001
WORKDIR /var/lib/fedlark
ENTRYPOINT ["fedlark"]
