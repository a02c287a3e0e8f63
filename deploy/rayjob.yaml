# A run on Kubernetes, with the KubeRay operator. Push the image of deploy/Dockerfile and name it below, then:
#
#   kubectl apply -f deploy/rayjob.yaml
#
# Applying it again, after deleting the RayJob, resumes the run from the volume. Never run on a real Kubernetes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: brickyard-runs
spec:
  accessModes: [ReadWriteOnce]  # only the head writes
  resources:
    requests:
      storage: 20Gi
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: brickyard
spec:
  entrypoint: >-
    sh -c 'if [ -e /runs/apex/run.json ]; then exec brickyard resume /runs/apex --address auto;
    else exec brickyard train apex --actors 56 --device cuda --address auto --out /runs/apex; fi'
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "120"
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the driver has the head to itself
      template:
        spec:
          containers:
            - name: head
              image: &image brickyard:0.1.0
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: brickyard-runs}
    workerGroupSpecs:
      - groupName: learner
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams:
          num-cpus: "1"  # keeps actors off the cores that the replay needs
        template:
          spec:
            containers:
              - name: learner
                image: *image
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
      - groupName: actors
        replicas: 7
        minReplicas: 0
        maxReplicas: 100
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: actors
                image: *image
                resources:
                  limits: {cpu: "8", memory: 8Gi}
