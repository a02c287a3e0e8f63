# A run on Kubernetes, with KubeRay 1.5.1 or later. Push the image of deploy/Dockerfile and name it below, then:
#
#   kubectl apply -f deploy/volume.yaml -f deploy/rayjob.yaml
#
# A job that fails is tried again on a new cluster, and goes on from its checkpoint. So does one that is deleted and
# applied again. Never run on a real Kubernetes.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: brickyard
spec:
  entrypoint: brickyard train apex --actors 56 --device cuda --address auto --out /runs/apex --resume
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # the image's, which constraints.txt sets
    enableInTreeAutoscaling: true  # `brickyard scale` then brings nodes and frees them
    autoscalerOptions:
      version: v2  # which lets a run see that a GPU node is on its way
    authOptions:  # an older KubeRay does not know this
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # the driver has the head to itself
      template:
        spec:
          containers:
            - name: head
              image: &image brickyard:0.3.2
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
