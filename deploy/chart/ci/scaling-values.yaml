bursts:
  enabled: true
  shrinkAfter: 5m
customMetrics:
  enabled: true
