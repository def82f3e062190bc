# Keeps 70% of the Deployment `worker`, in the namespace `jobs`, busy.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
  namespace: jobs
spec:
  scaleTargetRef:
    name: worker
  # With no pod there is no series. To scale from zero, add a trigger on the queue.
  minReplicaCount: 1
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(max by (pod) (idlefirst_busy{namespace="jobs",pod=~"worker-[a-z0-9]+-[a-z0-9]+"}))
        # For each pod.
        threshold: "0.7"
        # Lost series are an error, not an idle workload.
        ignoreNullValues: "false"
