FROM python:3.11.13-slim-bookworm AS build

ENV PATH=/opt/flowtime/bin:$PATH \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    NUMBA_CACHE_DIR=/var/cache/flowtime
WORKDIR /source

# PyPI's torch would bring several GB of CUDA. This is a layer of its own, as it seldom changes.
RUN python -m venv /opt/flowtime \
    && pip install --no-cache-dir --no-deps --index-url https://download.pytorch.org/whl/cpu \
        torch==2.13.0

COPY . .
# numba checks its cache against each source's time, of which an image keeps whole seconds only.
RUN pip install --no-cache-dir -c constraints.txt . \
    && find /opt/flowtime/lib/python3.11/site-packages/flowtime_* -name '*.py' \
        -exec touch -d 2000-01-01 {} + \
    && python -m compileall -q /opt/flowtime/lib/python3.11/site-packages/flowtime_* \
    && python deploy/warm_cache.py


FROM python:3.11.13-slim-bookworm

RUN useradd --uid 10001 --user-group --create-home --home-dir /data flowtime
COPY --from=build /opt/flowtime /opt/flowtime
# It stays writable: on another kind of processor numba compiles again.
COPY --from=build --chown=10001:10001 /var/cache/flowtime /var/cache/flowtime

ENV PATH=/opt/flowtime/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/flowtime \
    PYTHONUNBUFFERED=1 \
    OMP_NUM_THREADS=1 \
    OPENBLAS_NUM_THREADS=1 \
    FLOWTIME_HOST=0.0.0.0 \
    FLOWTIME_PORT=8000 \
    FLOWTIME_DATA_DIR=/data
USER 10001:10001
WORKDIR /data
EXPOSE 8000

HEALTHCHECK --interval=5s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['FLOWTIME_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["flowtime"]
CMD ["serve"]
