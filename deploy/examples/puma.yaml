# A Puma server, as it is.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: puma
spec:
  replicas: 2
  selector:
    matchLabels:
      app: puma
  template:
    metadata:
      labels:
        app: puma
        idlefirst.io/mode: service
    spec:
      securityContext:
        runAsUser: 1000
      containers:
        - name: server
          image: my-app:1.0
          workingDir: /app
          command: [puma, --port=3000, --threads=16, --environment=production]
          ports:
            - name: http
              containerPort: 3000
          readinessProbe:
            tcpSocket:
              port: http
            periodSeconds: 2
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: puma
spec:
  selector:
    app: puma
  ports:
    - port: 80
      targetPort: http
