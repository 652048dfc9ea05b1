# One image for every service: `docker run IMAGE gateway`, `runner`, `executor APP`, and so on.
FROM python:3.11-slim AS build
WORKDIR /src
ENV UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON=/opt/longturn/bin/python

# The dependencies change less often than the code, so they get a layer of their own.
COPY requirements requirements
COPY pyproject.toml README.md LICENSE ./
RUN python -m venv /opt/longturn && python -m venv /opt/build \
    && /opt/build/bin/pip install --quiet --constraint requirements/build.txt uv \
    && /opt/build/bin/uv pip install --requirements pyproject.toml --all-extras \
        --constraints requirements/dev.txt

COPY shared shared
COPY services services
COPY cli cli
RUN /opt/build/bin/uv pip install --no-deps --build-constraints requirements/build.txt .

FROM python:3.11-slim AS base
# A new volume at /data takes this owner.
RUN useradd --uid 10001 --user-group --no-create-home longturn \
    && install -d -o longturn -g longturn /data
COPY --from=build /opt/longturn /opt/longturn
ENV PATH=/opt/longturn/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
# By number, because Kubernetes cannot tell from a name that it is not root.
USER 10001:10001
ENTRYPOINT ["longturn"]
CMD ["--help"]

# For the executors of a sandbox's pool: `docker build --target sandbox`.
FROM base AS sandbox
# They go to the image's own Python, which commands use. longturn's is not visible to them.
ARG PACKAGES="pandas matplotlib"
USER root
RUN apt-get update && apt-get install --yes --no-install-recommends bubblewrap \
    && rm -rf /var/lib/apt/lists/* \
    && /usr/local/bin/python -m pip install --no-cache-dir --only-binary=:all: $PACKAGES
USER 10001:10001

# The last stage is the one that is built by default.
FROM base
