# MLflow on PostgreSQL, a Ray head, a GPU worker and a watcher. docs/cluster.md says how to start it.
name: tinyops

x-cpu: &cpu
  build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
  restart: unless-stopped

x-ray: &ray
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random string}
  MLFLOW_TRACKING_URI: http://mlflow:5000
  HF_TOKEN: ${HF_TOKEN:-}
  TINYOPS_WEBHOOK_URL: ${TINYOPS_WEBHOOK_URL:-}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random string}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck: {test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow], interval: 2s, retries: 30}

  mlflow:
    <<: *cpu
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1
      --backend-store-uri postgresql+psycopg2://mlflow@postgres:5432/mlflow --artifacts-destination /data
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: [artifacts:/data]
    depends_on: {postgres: {condition: service_healthy}}
    healthcheck: {test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:5000/health"], interval: 2s, retries: 60}

  head:
    <<: *cpu
    command: ray start --block --head --port 6379 --num-cpus 0 --dashboard-host 0.0.0.0 --dashboard-port 8265
    environment: *ray
    ports: ["127.0.0.1:8265:8265"]
    shm_size: 2gb

  worker:
    build: {context: .., dockerfile: docker/Dockerfile, target: gpu}
    restart: unless-stopped
    user: &owner ${CHECKPOINT_OWNER:-1000}  # safetensors lets no other user read or link the weights
    command: ray start --block --address head:6379
    environment: *ray
    volumes: ["${CHECKPOINTS:?set it to the folder that the trainer saves to}:/checkpoints:ro"]
    shm_size: 8gb
    depends_on: [head]
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}

  # A driver must run on a node of the cluster, so the watcher brings a node without resources.
  watcher:
    <<: *cpu
    user: *owner
    command:
      - sh
      - -c
      - >-
        ray start --address head:6379 --num-cpus 0 &&
        exec tinyops watch /checkpoints --bank "$$BANK" --run-id "$$RUN_ID" --ray-address head:6379 --gpus-per-worker 1
    environment:
      <<: *ray
      BANK: ${BANK:?set it to a built-in or registered bank}
      RUN_ID: ${RUN_ID:-}
      TINYOPS_STATE_DIR: /data
    volumes: ["${CHECKPOINTS}:/checkpoints", "outbox:/data"]
    shm_size: 2gb
    depends_on: {head: {condition: service_started}, mlflow: {condition: service_healthy}}

volumes:
  database:
  artifacts:
  outbox:
