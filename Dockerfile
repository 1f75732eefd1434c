# The default image is the API alone. `--target full` builds the whole package, for the demo and MLflow.

FROM python:3.11-slim AS base
ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1
# LightGBM's wheel leaves its OpenMP runtime to the system.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists
RUN useradd --create-home --uid 10001 recsys
WORKDIR /src

FROM base AS full
# PyPI's torch for Linux brings 5 GB of CUDA libraries, which the demo does not use.
RUN pip install torch --index-url https://download.pytorch.org/whl/cpu
COPY . .
RUN pip install '.[demo,tracking]'
USER 10001
WORKDIR /home/recsys

FROM base AS api
COPY requirements-serving.txt .
RUN pip install -r requirements-serving.txt
COPY . .
RUN pip install --no-deps .
USER 10001
WORKDIR /home/recsys
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
CMD ["recsys", "serve", "/bundle", "--host", "0.0.0.0", "--port", "8000"]
