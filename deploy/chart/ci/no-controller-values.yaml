controller:
  enabled: false
confinement:
  enabled: false
