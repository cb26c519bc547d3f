# One run on a cluster of its own. A retry gets a new cluster, and --resume finds the checkpoint.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rlsys-helicopter
spec:
  # The long placement timeout gives the autoscaler time to start the first worker's machine.
  entrypoint: >-
    rlsys train helicopter --address auto --out s3://BUCKET/runs/helicopter --resume
    --set portable=true --set runtime.placement_timeout_s=900
  # KubeRay 1.7 does not retry after a head that was silent for 300 s. See cluster/README.md.
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
      secretName: rlsys-token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        # Rollouts reserve a CPU each, so none runs beside the driver.
        num-cpus: "0"
      template:
        spec:
          securityContext:
            runAsNonRoot: true
          containers:
            - name: head
              image: REGISTRY/rlsys:TAG
              env:
                # Seconds between SIGTERM and SIGKILL for a stopped job, for a last checkpoint.
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "60"}
              envFrom:
                - secretRef:
                    name: rlsys-storage
                    optional: true
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: spot
        replicas: 0
        minReplicas: 0
        maxReplicas: 32
        rayStartParams: {}
        template:
          spec:
            # GKE's marks of spot machines. cluster/README.md has those of other clouds.
            nodeSelector:
              cloud.google.com/gke-spot: "true"
            tolerations:
              - key: cloud.google.com/gke-spot
                operator: Exists
                effect: NoSchedule
            securityContext:
              runAsNonRoot: true
            containers:
              - name: worker
                image: REGISTRY/rlsys:TAG
                envFrom:
                  - secretRef:
                      name: rlsys-storage
                      optional: true
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {cpu: "4", memory: 8Gi}
