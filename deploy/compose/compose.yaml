# Trains the demo model, serves it, sends it traffic, and shows that in Grafana at http://localhost:3000.
name: svmserve

x-hardened: &hardened
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-svmserve: &svmserve
  <<: *hardened
  image: svmserve:local
  pull_policy: never
  init: true

services:
  train:
    <<: *svmserve
    build: ../..
    pull_policy: build
    command: [demo, --repo, /models]
    volumes: ["models:/models"]
    healthcheck: {disable: true}

  server:
    <<: *svmserve
    image: svmserve-server:local
    build: {context: ../.., target: server}
    pull_policy: build
    command: [serve]
    environment:
      SVMSERVE_REPO: /models
      SVMSERVE_HOST: 0.0.0.0
      SVMSERVE_PORT: "50051"
      SVMSERVE_HTTP_PORT: "8080"
      SVMSERVE_GRACE_SECONDS: "10"
      SVMSERVE_LOG_FORMAT: json
    volumes: ["models:/models:ro"]
    # On loopback alone, since nothing here asks for a token.
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    depends_on:
      train: {condition: service_completed_successfully}
    stop_grace_period: 15s
    restart: unless-stopped

  traffic:
    <<: *svmserve
    entrypoint: [python3, /traffic.py]
    command: ["server:50051"]
    volumes: ["./traffic.py:/traffic.py:ro"]
    healthcheck: {disable: true}
    depends_on:
      server: {condition: service_healthy}
    restart: on-failure

  prometheus:
    <<: *hardened
    image: docker.io/prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/svmserve/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    <<: *hardened
    image: docker.io/grafana/grafana:12.1.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/svmserve.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/svmserve.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/svmserve.yml:ro
      - ../helm/svmserve/monitoring/dashboard.json:/etc/grafana/dashboards/svmserve.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  models:
  prometheus:
  grafana:
