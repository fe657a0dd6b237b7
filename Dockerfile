# One image serves and trains; see docs/guides/deploying.md. Any base with Python 3.11 or later and venv will do.
ARG BASE_IMAGE=docker.io/library/python:3.11.13-slim-bookworm

FROM ${BASE_IMAGE} AS build
# Extras of pyproject.toml, separated by commas.
ARG EXTRAS=s3
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/svmserve
WORKDIR /src
COPY pyproject.toml constraints.txt deploy/image/pip.sh deploy/image/requirements.py ./
# The dependencies come first, so that a change to the code does not fetch them again.
RUN --mount=type=secret,id=pip_conf --mount=type=secret,id=ca_bundle \
    python3 requirements.py "$EXTRAS" > requirements.txt \
    && sh pip.sh install --requirement requirements.txt
COPY README.md ./
COPY core core
COPY service service
COPY deploy/image deploy/image
RUN --mount=type=secret,id=pip_conf --mount=type=secret,id=ca_bundle \
    sh pip.sh install --no-deps --no-compile . && sh pip.sh check && sh pip.sh uninstall --yes pip setuptools
# Caches of compiled code go by the sources' times, of which a layer keeps only whole seconds.
RUN site="$(/opt/svmserve/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" \
    && cp deploy/image/svmserve_cpu.py "$site" && echo 'import svmserve_cpu' > "$site/svmserve_cpu.pth" \
    && find "$site"/svm* -name '*.py' -exec touch -d @1000000000 {} + \
    && /opt/svmserve/bin/python -m compileall -q -f "$site"/svmcore "$site"/svmserve "$site"/svmserve_cpu.py \
    && /opt/svmserve/bin/python deploy/image/compile_ahead.py

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp --shell /usr/sbin/nologin svmserve \
    && install -d -o svmserve -g svmserve /models
COPY --from=build /opt/svmserve /opt/svmserve
ENV PATH=/opt/svmserve/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 SVMSERVE_REPO=/models SVMSERVE_HOST=0.0.0.0
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /tmp
EXPOSE 50051 8080
COPY deploy/image/healthcheck.py /opt/svmserve/
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s CMD ["python3", "-I", "-S", "/opt/svmserve/healthcheck.py"]
# No shell stands between, so SIGTERM reaches the server.
ENTRYPOINT ["svmserve"]
CMD ["serve"]
