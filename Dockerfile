# One image for the site, the migrations and the workers. NVIDIA's container toolkit adds the GPU's driver.
FROM python:3.15-slim-bookworm AS build
WORKDIR /source
COPY . .
# Not under /usr, which sandboxed programs may read: the package holds the staff solutions.
RUN python -m venv /opt/kernelrank \
    && /opt/kernelrank/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM python:3.15-slim-bookworm
COPY --from=build /opt/kernelrank /opt/kernelrank
ENV PATH=/opt/kernelrank/bin:$PATH PYTHONUNBUFFERED=1 KERNELRANK_DATA=/data
RUN kernelrank install-deps \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data kernelrank \
    && install -d -m 0700 -o kernelrank -g kernelrank /data
USER 10001:10001
WORKDIR /data
EXPOSE 8000
# It depends on the command, so docker-compose.yml gives each service its own.
HEALTHCHECK NONE
CMD ["kernelrank", "web", "--host", "0.0.0.0", "--port", "8000"]
