# For workers that run one job at a time: keeps 70% of them busy.
# The target must be below 900m, or even a fully busy workload is within the HPA's tolerance and never grows.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: worker
  minReplicas: 1
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric:
          name: idlefirst_busy
        target:
          type: AverageValue
          averageValue: 700m
