# An MLflow server on PostgreSQL, and batch jobs that log to it. See docs/docker.md.
name: kregbayes

x-image: &image
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true

services:
  postgres:
    # Another major version cannot read an existing `database` volume.
    image: postgres:15-trixie
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:?choose one and put it in docker/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that first creates the database listens on a socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 24

  mlflow:
    <<: *image
    restart: unless-stopped
    entrypoint: [mlflow]
    command:
      - server
      - --backend-store-uri=postgresql+psycopg://mlflow@/mlflow
      - --artifacts-destination=mlartifacts
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
    environment:
      PGHOST: postgres
      # Outside the URI, a password needs no escaping and appears in no process list.
      PGPASSWORD: *password
      # The job runner, which serves MLflow's language-model features, would take 2 GB.
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports:
      - 127.0.0.1:${MLFLOW_PORT:-5000}:5000
    volumes:
      - artifacts:/work
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:5000/health")
      interval: 10s
      start_period: 2m

  job:
    <<: *image
    profiles: [job] # started by `run`, not by `up`
    command: [-m, experiment=compare, dataset=csv, dataset.train=/data/train.csv]
    environment:
      MLFLOW_TRACKING_URI: http://mlflow:5000
    volumes:
      # In the short syntax, a source such as `recordings` would name a volume.
      - type: bind
        source: ${DATA_DIR:-./data}
        target: /data
        read_only: true
        bind:
          create_host_path: true # a job on a built-in data set needs no DATA_DIR
      - results:/work
    stop_grace_period: 1m # to close its runs
    depends_on:
      mlflow:
        condition: service_healthy

volumes:
  database:
  artifacts:
  results:
