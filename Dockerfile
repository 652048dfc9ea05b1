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

FROM python:3.11-slim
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
