# docker compose up                          the demo, on simulated data
# FEDLARK_DATA=PATH docker compose up        your tables: a folder or one file
# docker compose up -d --scale edge=5        more agents, also during a run
# The other variables are in docs/deploy.md.
name: fedlark

x-fedlark: &fedlark
  build: .
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 2m

# What the edges were set up from, so that `fedlark scale` gives new ones the same.
x-edge-variables: &edge-variables
  fedlark.variable.FEDLARK_DATA: ${FEDLARK_DATA:-}
  fedlark.variable.FEDLARK_SET: ${FEDLARK_SET:-}
  fedlark.variable.FEDLARK_SHARE: ${FEDLARK_SHARE:-}
  fedlark.variable.FEDLARK_MIN_GROUP: ${FEDLARK_MIN_GROUP:-}
  fedlark.variable.FEDLARK_EPSILON_CAP: ${FEDLARK_EPSILON_CAP:-}
  fedlark.variable.FEDLARK_THREADS: ${FEDLARK_THREADS:-}
  fedlark.variable.FEDLARK_LOG_JSON: ${FEDLARK_LOG_JSON:-}

services:
  redis:
    image: redis:7.2-bookworm
    restart: unless-stopped
    # Root only makes the password and hands over the folder. The server runs as the user redis.
    entrypoint: [sh, -ec]
    command:
      - |
        [ -s /access/password ] || {
          od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > /access/draft
          sync /access/draft
          mv /access/draft /access/password
        }
        echo "requirepass $$(cat /access/password)" > /tmp/redis.conf
        chown -R redis:redis /data
        exec setpriv --reuid redis --regid redis --clear-groups \
          redis-server /tmp/redis.conf --dir /data --appendonly yes --appendfsync always --save '' --loglevel warning
    volumes:
      - redis:/data
      - redis-access:/access
    networks: [back]
    healthcheck:
      <<: *health
      test: REDISCLI_AUTH=$$(cat /access/password) redis-cli ping | grep -q PONG

  optimizer:
    <<: *fedlark
    command: [optimizer, --listen, "0.0.0.0:50052"]
    environment:
      FEDLARK_LOG_JSON: ${FEDLARK_LOG_JSON:-}
    volumes:
      - optimizer:/var/lib/fedlark/optimizer
      - optimizer-access:/var/lib/fedlark/optimizer-access
    networks: [back]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 50052))"]

  cloud:
    <<: *fedlark
    labels: *edge-variables
    command: [cloud, --host, 0.0.0.0, --gateway, "0.0.0.0:50051", --optimizer, "optimizer:50052"]
    environment:
      FEDLARK_REDIS_URL: redis://redis:6379
      FEDLARK_REDIS_PASSWORD_FILE: /var/lib/fedlark/redis-access/password
      FEDLARK_PUBLIC_URL: ${FEDLARK_PUBLIC_URL:-http://127.0.0.1:${FEDLARK_PORT:-8000}}
      FEDLARK_PUBLIC_GATEWAY_PORT: ${FEDLARK_GATEWAY_PORT:-50051}
      FEDLARK_RUNS: ${FEDLARK_RUNS:-}
      FEDLARK_SET: ${FEDLARK_SET:-}
      # Only the name, by which new data starts a new run. The cloud does not get the files.
      FEDLARK_DATA: ${FEDLARK_DATA:-}
      FEDLARK_GRACE_S: ${FEDLARK_GRACE_S:-}
      FEDLARK_LOG_JSON: ${FEDLARK_LOG_JSON:-}
    ports:
      - ${FEDLARK_REST_BIND:-127.0.0.1}:${FEDLARK_PORT:-8000}:8000
      - ${FEDLARK_GATEWAY_BIND:-127.0.0.1}:${FEDLARK_GATEWAY_PORT:-50051}:50051
    volumes:
      - cloud:/var/lib/fedlark/cloud
      - edge-access:/var/lib/fedlark/edge-access
      - optimizer-access:/var/lib/fedlark/optimizer-access:ro
      - redis-access:/var/lib/fedlark/redis-access:ro
    networks: [default, back]
    depends_on: [redis, optimizer]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]

  edge:
    <<: *fedlark
    labels: *edge-variables
    command: [edge, --cloud, "cloud:50051", --ready-file, /tmp/ready]
    environment:
      # The path on the host gives a file's format and its node's name.
      FEDLARK_DATA: ${FEDLARK_DATA:-}
      FEDLARK_DATA_MOUNT: /mnt/data
      # Its data.* keys say how the edges read that data, which no run can change.
      FEDLARK_SET: ${FEDLARK_SET:-}
      FEDLARK_SHARE: ${FEDLARK_SHARE:-}
      FEDLARK_MIN_GROUP: ${FEDLARK_MIN_GROUP:-}
      FEDLARK_EPSILON_CAP: ${FEDLARK_EPSILON_CAP:-}
      FEDLARK_THREADS: ${FEDLARK_THREADS:-}
      FEDLARK_LOG_JSON: ${FEDLARK_LOG_JSON:-}
    volumes:
      - edge:/var/lib/fedlark/edge
      - edge-access:/var/lib/fedlark/edge-access:ro
      - type: bind
        source: ${FEDLARK_DATA:-./deploy/no-data}
        target: /mnt/data
        read_only: true
        bind:
          create_host_path: false
    depends_on: [cloud]
    healthcheck:
      <<: *health
      test: [CMD, test, -e, /tmp/ready]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    # It shows only what the open /metrics route does, so it has viewers and no accounts.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/fedlark.json
    ports:
      - 127.0.0.1:${FEDLARK_GRAFANA_PORT:-3000}:3000
    volumes:
      - ./deploy/monitoring/grafana:/etc/grafana/provisioning:ro
    depends_on: [prometheus]

networks:
  back:
    internal: true

# A server keeps its secrets in its own volume, and shares an -access volume with its clients alone.
volumes:
  redis:
  redis-access:
  optimizer:
  optimizer-access:
  cloud:
  edge-access:
  edge:
  prometheus:
