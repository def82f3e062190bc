podMonitor:
  enabled: true
  labels: {release: prometheus}
