# See docs/deployment.md. POSTGRES_PASSWORD and REDIS_PASSWORD come from .env, and have no default.
name: kernelrank

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [inside]
  logging:
    driver: local

x-settings: &settings
  KERNELRANK_DATABASE_URL: postgresql://kernelrank@postgres:5432/kernelrank
  PGPASSWORD: ${POSTGRES_PASSWORD:?Put a random POSTGRES_PASSWORD in .env}
  KERNELRANK_BROKER_URL: redis://:${REDIS_PASSWORD:?Put a random REDIS_PASSWORD of letters and digits in .env}@redis:6379/0
  KERNELRANK_ASSIGNMENTS: ${KERNELRANK_ASSIGNMENTS:-}
  KERNELRANK_LOG_LEVEL: ${KERNELRANK_LOG_LEVEL:-}

x-kernelrank: &kernelrank
  <<: *confined
  build: .
  user: "10001:10001"
  init: true
  stop_grace_period: 30s
  tmpfs: ["/tmp:exec,mode=1777"]
  environment: *settings
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *kernelrank
  healthcheck:
    test: [CMD, kernelrank, worker, --check]
    interval: 60s
    timeout: 20s
    start_period: 5m

x-gpu-worker: &gpu-worker
  <<: *worker
  command: [kernelrank, worker, --device, gpu]
  volumes: ["worker-nvidia:/data"]

services:
  postgres:
    <<: *confined
    image: postgres:15-bookworm
    user: postgres
    shm_size: 256mb
    tmpfs: [/tmp, "/var/run/postgresql:mode=1777"]
    environment:
      POSTGRES_USER: kernelrank
      POSTGRES_DB: kernelrank
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put a random POSTGRES_PASSWORD in .env}
      POSTGRES_INITDB_ARGS: --data-checksums
    volumes: ["postgres:/var/lib/postgresql/data"]
    stop_grace_period: 60s
    healthcheck:
      # Over TCP, because the server that runs during the first set-up listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, kernelrank]
      interval: 5s
      start_period: 60s

  redis:
    <<: *confined
    image: redis:7-bookworm
    user: redis
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s

  migrate:
    <<: *kernelrank
    command: [kernelrank, migrate]
    restart: "no"
    volumes: ["web:/data"]
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *kernelrank
    command: [kernelrank, web, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      KERNELRANK_URL: ${KERNELRANK_URL:-http://localhost:${WEB_PORT:-8000}}
      KERNELRANK_TRUSTED_PROXIES: ${KERNELRANK_TRUSTED_PROXIES:-}
      KERNELRANK_METRICS_TOKEN: ${KERNELRANK_METRICS_TOKEN:-}
      TMPDIR: /data  # request bodies are spooled here, because /tmp is in memory
    ports: ["${WEB_HOST:-127.0.0.1}:${WEB_PORT:-8000}:8000"]
    networks: [inside, outside]
    volumes: ["web:/data"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import http.client; site = http.client.HTTPConnection('127.0.0.1', 8000);
          site.request('GET', '/healthz'); raise SystemExit(site.getresponse().status != 200)
      interval: 15s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *worker
    command: [kernelrank, worker, --device, cpu]
    volumes: ["worker:/data"]
    deploy:
      replicas: ${CPU_WORKERS:-1}

  worker-nvidia:
    <<: *gpu-worker
    profiles: [nvidia]
    environment:
      <<: *settings
      NVIDIA_DRIVER_CAPABILITIES: compute,utility
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility]}

  # The same worker for engines that pass GPUs through the Container Device Interface.
  worker-nvidia-cdi:
    <<: *gpu-worker
    profiles: [nvidia-cdi]
    devices: ["nvidia.com/gpu=all"]

networks:
  inside: {internal: true}
  outside: {}

volumes:
  postgres:
  redis:
  web:
  worker:
  worker-nvidia:
