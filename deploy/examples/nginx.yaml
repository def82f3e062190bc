# nginx in front of an app, as it is.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nginx
spec:
  replicas: 2
  selector:
    matchLabels:
      app: nginx
  template:
    metadata:
      labels:
        app: nginx
        idlefirst.io/mode: service
    spec:
      containers:
        - name: nginx
          image: nginx:1.22
          command: [nginx, -c, /etc/app/nginx.conf]
          volumeMounts:
            - name: config
              mountPath: /etc/app
          ports:
            - name: http
              containerPort: 80
          readinessProbe:
            tcpSocket:
              port: http
            periodSeconds: 2
            timeoutSeconds: 5
      volumes:
        - name: config
          configMap:
            name: nginx
---
apiVersion: v1
kind: Service
metadata:
  name: nginx
spec:
  selector:
    app: nginx
  ports:
    - port: 80
      targetPort: http
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nginx
data:
  nginx.conf: |
    daemon off;
    error_log stderr;
    events {}
    http {
      server {
        listen 80;
        location / {
          proxy_pass http://app:8000;
          proxy_read_timeout 10m;
        }
      }
    }
