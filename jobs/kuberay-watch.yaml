# A watcher on a KubeRay cluster whose GPU workers scale from zero. Fill in the images, folder, bank and run.
# The secret `tinyops` holds MLFLOW_TRACKING_URI, MLflow's login, and the bucket's keys.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tinyops-watch
spec:
  entrypoint: >-
    python /opt/tinyops/jobs/run.py watch s3://BUCKET/RUN --bank arc_challenge --run-id RUN_ID --gpus-per-worker 1
  runtimeEnvYAML: |
    env_vars: {TINYOPS_MAX_GPUS: "2"}
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: tinyops:cpu
              envFrom: [{secretRef: {name: tinyops}}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: tinyops:gpu
                envFrom: [{secretRef: {name: tinyops}}]
                resources: {limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: 1}}
