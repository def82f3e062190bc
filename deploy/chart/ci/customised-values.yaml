image:
  repository: team/idlefirst
  tag: "1.0"
imagePullSecrets:
  - name: pull
maxDrainTimeout: 1h30m
legacyDoNotEvict: true
autoscaledNodeLabels: [pool=burst, example.com/spot]
log:
  format: plain
  level: debug
renderHooks: true
agent:
  seLinuxOptions: {type: super_t}
  maxUnavailable: 1
  podAnnotations:
    example.com/scrape: "true"
  podLabels:
    team: platform
