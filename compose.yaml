# POSTGRES_PASSWORD=... docker compose up postgres        on the CPU's cores
# POSTGRES_PASSWORD=... docker compose up postgres-gpu    or with NVIDIA's GPUs, on the same data

services:
  postgres:
    build:
      context: .
      dockerfile: Containerfile
      args:
        PG_MAJOR: ${PG_MAJOR:-18}
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the user postgres}
      # Images before 18 would keep their data in an unnamed volume.
      PGDATA: /var/lib/postgresql/${PG_MAJOR:-18}/docker
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - data:/var/lib/postgresql
    # Parallel workers share memory through /dev/shm, which has only 64 MB by default.
    shm_size: 1gb
    healthcheck:
      # While the image sets up a new database, a temporary server answers on the socket alone.
      test: pg_isready --host 127.0.0.1 --username postgres
      interval: 5s

  postgres-gpu:
    extends: postgres
    profiles: [gpu]
    build:
      args:
        CUDA: "yes"
        CUDA_VERSION: ${CUDA_VERSION:-13.0.2}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  data:
