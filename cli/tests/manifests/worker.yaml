apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels:
      app: worker
  template:
    metadata:
      labels:
        app: worker
        idlefirst.io/mode: job
      annotations:
        idlefirst.io/preset: sidekiq
        idlefirst.io/holds: "true"
        prometheus.io/port: "8080"
    spec:
      terminationGracePeriodSeconds: 25
      containers:
      - name: worker
        image: worker:1.10
        resources:
          requests:
            cpu: 500m
        lifecycle:
          preStop:
            sleep:
              seconds: 2
