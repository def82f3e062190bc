# For CPU-bound services: 750m of demand for each pod. Unlike use, demand keeps rising on a full node.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: web
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: web
  minReplicas: 1
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric:
          name: idlefirst_cpu_demand_cores
        target:
          type: AverageValue
          averageValue: 750m
