# A Celery worker, as it is: the label is all that idlefirst needs.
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
    spec:
      securityContext:
        runAsUser: 1000
      containers:
        - name: worker
          image: my-app:1.0
          workingDir: /app
          command: [celery, --app=tasks, worker, --concurrency=2]
          env:
            - name: CELERY_BROKER_URL
              value: redis://redis:6379/0
