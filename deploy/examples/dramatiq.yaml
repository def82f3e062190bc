# A Dramatiq worker, as it is.
# The shutdown timeout is the drain timeout, 4 hours, in milliseconds: the default would cut jobs after 10 minutes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dramatiq
spec:
  replicas: 2
  selector:
    matchLabels:
      app: dramatiq
  template:
    metadata:
      labels:
        app: dramatiq
        idlefirst.io/mode: job
    spec:
      securityContext:
        runAsUser: 1000
      containers:
        - name: worker
          image: my-app:1.0
          workingDir: /app
          command: [dramatiq, actors, --processes=1, --threads=2, --worker-shutdown-timeout=14400000]
          env:
            - name: REDIS_URL
              value: redis://redis:6379/0
