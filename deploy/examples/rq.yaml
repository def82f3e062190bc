# An RQ worker, as it is.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rq
spec:
  replicas: 2
  selector:
    matchLabels:
      app: rq
  template:
    metadata:
      labels:
        app: rq
        idlefirst.io/mode: job
    spec:
      securityContext:
        runAsUser: 1000
      containers:
        - name: worker
          image: my-app:1.0
          workingDir: /app
          command: [rq, worker]
          env:
            - name: RQ_REDIS_URL
              value: redis://redis:6379/0
