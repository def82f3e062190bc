apiVersion: apps/v1
kind: Deployment
metadata:
  name: outside
  labels:
    idlefirst.io/mode: job
spec:
  template:
    spec:
      containers:
      - name: worker
        image: worker:1.10
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: typos
spec:
  strategy:
    type: Recreate
  template:
    metadata:
      labels:
        idlefirst.io/mode: Job
      annotations:
        idlefirst.io/drain-timout: 1h
        idlefirst.io/cpu: 5O
        idlefirst.io/holds: "true"
    spec:
      containers:
      - name: worker
        image: worker:1.10
