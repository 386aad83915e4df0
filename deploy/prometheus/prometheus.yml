# The Prometheus of docker-compose.yml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

# The alerts are kept in the chart, because Helm reads no file outside it.
rule_files:
  - ../helm/surmise/files/alerts.yml

scrape_configs:
  - job_name: surmise
    # Docker answers a service's name with the address of each of its containers.
    dns_sd_configs:
      - names: [surmise, entry, demo]
        type: A
        port: 7878
        refresh_interval: 10s
