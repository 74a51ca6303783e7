global:
  scrape_interval: 5s

scrape_configs:
  - job_name: fedlark
    static_configs:
      - targets: ["cloud:8000"]
