controller:
  excludeNamespaces: [monitoring]
  injectPullSecrets: [pull]
  tls:
    certManager:
      enabled: true
