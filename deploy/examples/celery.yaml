# A Celery worker. Copy celery_jobs.py into the app and install setproctitle: without them no job is seen.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: celery
spec:
  replicas: 2
  selector:
    matchLabels:
      app: celery
  template:
    metadata:
      labels:
        app: celery
        idlefirst.io/mode: job
      annotations:
        idlefirst.io/preset: celery
    spec:
      securityContext:
        runAsUser: 1000
      containers:
        - name: worker
          image: my-app:1.0
          workingDir: /app
          command: [celery, --app=tasks, worker, --concurrency=2, --include=celery_jobs]
          env:
            - name: CELERY_BROKER_URL
              value: redis://redis:6379/0
