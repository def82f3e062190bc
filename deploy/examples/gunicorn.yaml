# A gunicorn server, as it is.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gunicorn
spec:
  replicas: 2
  selector:
    matchLabels:
      app: gunicorn
  template:
    metadata:
      labels:
        app: gunicorn
        idlefirst.io/mode: service
    spec:
      securityContext:
        runAsUser: 1000
      containers:
        - name: server
          image: my-app:1.0
          workingDir: /app
          command: [gunicorn, "--bind=:8000", --threads=16, "web:app"]
          ports:
            - name: http
              containerPort: 8000
          readinessProbe:
            tcpSocket:
              port: http
            periodSeconds: 2
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: gunicorn
spec:
  selector:
    app: gunicorn
  ports:
    - port: 80
      targetPort: http
