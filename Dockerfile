# One image serves and trains:
#   docker build -t svmserve .
#   docker run -v "$PWD/models:/models:ro" -p 50051:50051 -p 8080:8080 svmserve
# Any base with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/svmserve
WORKDIR /src
COPY pyproject.toml constraints.txt ./
# The dependencies get a layer of their own, so that a change to the code does not fetch them again.
RUN python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && /opt/svmserve/bin/pip install --constraint constraints.txt --requirement requirements.txt
COPY README.md ./
COPY core core
COPY service service
RUN /opt/svmserve/bin/pip install --no-deps . && /opt/svmserve/bin/pip check

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin svmserve \
    && install -d -o svmserve -g svmserve /models \
    && install -d -m 1777 /var/cache/svmserve
COPY --from=build /opt/svmserve /opt/svmserve
# The code is read-only to its user, so Numba needs another place for what it compiles.
ENV PATH=/opt/svmserve/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/svmserve \
    SVMSERVE_REPO=/models
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 50051 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python3", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080, timeout=3); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
# No shell stands between, so SIGTERM reaches the server.
ENTRYPOINT ["svmserve"]
CMD ["serve", "--host", "0.0.0.0"]
