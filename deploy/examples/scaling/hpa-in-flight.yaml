# For pods with a work count (gauge, connections, process or holds): 8 jobs or connections for each pod.
# Keep the target below 90% of what one pod can take.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: api
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: api
  minReplicas: 1
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric:
          name: idlefirst_in_flight
        target:
          type: AverageValue
          averageValue: "8"
