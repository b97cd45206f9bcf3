# From the top of the repository: docker build -f docker/Dockerfile -t kregbayes .
ARG BASE_IMAGE=python:3.15-slim-trixie

FROM ${BASE_IMAGE} AS build
COPY docker/requirements.txt /tmp/
# The libraries' own test suites and pip are of no use at run time.
RUN python3 -m venv /tmp/installer \
    && python3 -m venv --without-pip /opt/venv \
    && /tmp/installer/bin/pip --python /opt/venv install --no-cache-dir --no-compile --no-deps \
        --requirement /tmp/requirements.txt \
    && cd /opt/venv/lib/python3*/site-packages \
    && find matplotlib numba pandas pyarrow scipy sklearn -type d -name tests -prune \
        -exec rm -r {} +
COPY . /tmp/source
RUN /tmp/installer/bin/pip --python /opt/venv install --no-cache-dir --no-deps /tmp/source \
    && /tmp/installer/bin/pip --python /opt/venv check

FROM ${BASE_IMAGE}
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/home/kregbayes \
    NUMBA_CACHE_DIR=/home/kregbayes/numba \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PYTHONUNBUFFERED=1
COPY docker/warm-up.sh /tmp/
# Numba ignores a cache that it cannot write to, and `docker run --user` may name any user.
RUN useradd --uid 1000 --create-home kregbayes \
    && install --directory --owner kregbayes --group kregbayes /work \
    && sh /tmp/warm-up.sh \
    && chmod -R a+rwX /home/kregbayes
USER 1000:1000
WORKDIR /work
ENTRYPOINT ["kregbayes"]
