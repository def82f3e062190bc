# Gives the Deployment `rq`, in the namespace `jobs`, a replica for each job that waits or runs. It needs no Prometheus.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: rq
  namespace: jobs
spec:
  scaleTargetRef:
    name: rq
  minReplicaCount: 0
  maxReplicaCount: 20
  advanced:
    scalingModifiers:
      # A job leaves the list when a worker takes it, so the list alone is empty while the last jobs run.
      formula: waiting + running
      # How many jobs one pod runs at once.
      target: "1"
  triggers:
    - name: waiting
      type: redis
      metadata:
        address: redis.jobs.svc:6379
        listName: rq:queue:default
    - name: running
      type: metrics-api
      metadata:
        # The path ends with the workload's namespace and name.
        url: http://idlefirst-controller.idlefirst.svc:9479/v1/in-flight/jobs/rq
        valueLocation: live
