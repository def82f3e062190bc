# php-fpm behind nginx in one pod. Each FastCGI connection to port 9000 is a request, so it must be TCP, not a socket file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: php-fpm
spec:
  replicas: 2
  selector:
    matchLabels:
      app: php-fpm
  template:
    metadata:
      labels:
        app: php-fpm
        idlefirst.io/mode: service
    spec:
      containers:
        - name: php-fpm
          image: my-app:1.0
          command: [php-fpm, --nodaemonize, --fpm-config, /etc/app/php-fpm.conf]
          volumeMounts:
            - name: config
              mountPath: /etc/app
          readinessProbe:
            tcpSocket:
              port: 9000
            periodSeconds: 2
            timeoutSeconds: 5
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
            name: php-fpm
---
apiVersion: v1
kind: Service
metadata:
  name: php-fpm
spec:
  selector:
    app: php-fpm
  ports:
    - port: 80
      targetPort: http
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: php-fpm
data:
  php-fpm.conf: |
    [global]
    error_log = /proc/self/fd/2
    [www]
    user = www-data
    listen = 9000
    clear_env = no
    pm = static
    pm.max_children = 16
  nginx.conf: |
    daemon off;
    error_log stderr;
    events {}
    http {
      server {
        listen 80;
        location / {
          include /etc/nginx/fastcgi_params;
          fastcgi_param SCRIPT_FILENAME /app/index.php;
          fastcgi_pass 127.0.0.1:9000;
        }
      }
    }
