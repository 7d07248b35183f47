# Shepherd with PostgreSQL and MinIO. Models run in containers beside these, on the same engine.
# docs/deployment.md shows how to write the .env file that this needs.
#
#   docker compose up -d --build

services:
  shepherd:
    build:
      context: ../..
      dockerfile: config/docker/Dockerfile
      args:
        BASE: ${BASE_IMAGE:-python:3.12-slim}
    init: true
    restart: unless-stopped
    stop_grace_period: 90s          # more than shutdown_grace
    ports:
      - "${SHEPHERD_LISTEN:-127.0.0.1:5000}:5000"
    environment:
      PG_PASSWORD: ${PG_PASSWORD:?set it in .env}
      S3_SECRET_KEY: ${S3_SECRET_KEY:?set it in .env}
      SHEPHERD_TOKEN: ${SHEPHERD_TOKEN:?set it in .env}
      METRICS_TOKEN: ${METRICS_TOKEN:?set it in .env}
      no_proxy: minio,${NO_PROXY:-}       # Docker passes its own proxy settings on to containers
    group_add:
      - "${DOCKER_GID:?set it in .env}"   # the group of the engine's socket
    volumes:
      - ./etc:/etc/shepherd:ro      # a folder, so that a reload sees a file that an editor has replaced
      - data:/var/lib/shepherd
      - temp:/var/tmp/shepherd
      - /var/run/docker.sock:/var/run/docker.sock
    networks:
      default: {priority: 1}        # classic runners join the first
      storage: {}
    logging: &rotated
      driver: json-file
      options: {max-size: 20m, max-file: "5"}
    depends_on:
      postgres: {condition: service_healthy}
      minio: {condition: service_started}

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    environment:
      POSTGRES_USER: shepherd
      POSTGRES_PASSWORD: ${PG_PASSWORD}
      PGDATA: /var/lib/postgresql/data    # from 18 on, the image would keep its data outside the volume
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shepherd]
      interval: 2s
      retries: 60
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [storage]
    logging: *rotated

  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio}
    command: [server, /data]
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: shepherd
      MINIO_ROOT_PASSWORD: ${S3_SECRET_KEY}
      MINIO_UPDATE: "off"
    volumes:
      - minio:/data
    networks: [storage]
    logging: *rotated

networks:
  storage: {internal: true}

volumes:
  data:
  temp:
  postgres:
  minio:
