# Every port is published on this machine only. See docs/serving.md.
name: recsys

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  api:
    <<: *confined
    build: {context: ., target: api}
    command: recsys serve /bundle --host 0.0.0.0 --port 8000 --forwarded
    read_only: true
    tmpfs: [/tmp]
    restart: unless-stopped
    environment: [RECSYS_API_KEY]
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - type: bind
        source: ${RECSYS_BUNDLE:-./bundle}
        target: /bundle
        read_only: true
        bind: {create_host_path: false}

  demo:
    <<: *confined
    build: {context: ., target: full}
    command: recsys demo --out /saved --host 0.0.0.0 --port 8501 --forwarded
    ports: ["127.0.0.1:8501:8501"]
    volumes:
      - type: bind
        source: ${RECSYS_OUT:-./saved}
        target: /saved
        read_only: true
        bind: {create_host_path: false}

  mlflow:
    <<: *confined
    build: {context: ., target: full}
    command: mlflow server --host 0.0.0.0 --port 5000 --backend-store-uri sqlite:///mlflow.db
    environment: {MLFLOW_DISABLE_TELEMETRY: "true"}
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["mlflow:/home/recsys"]

volumes:
  mlflow:
