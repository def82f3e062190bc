# A Sidekiq worker. With Rails the command is [bundle, exec, sidekiq].
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sidekiq
spec:
  replicas: 2
  selector:
    matchLabels:
      app: sidekiq
  template:
    metadata:
      labels:
        app: sidekiq
        idlefirst.io/mode: job
    spec:
      securityContext:
        runAsUser: 1000
      containers:
        - name: worker
          image: my-app:1.0
          workingDir: /app
          command: [sidekiq, --require=./jobs.rb, --concurrency=2]
          env:
            - name: REDIS_URL
              value: redis://redis:6379/0
